#include "go_asm.h"
#include "textflag.h"

// The runtime neither preempts nor unwinds a function that writes SP, and its
// signal handlers have a stack of their own.
//
// A goroutine's first two words are its stack's bounds, as runtime/cgo also assumes.
// They follow SP, or a dump of the goroutines would crash on meeting this one in C.

// func callOn(top uintptr, fn, arg unsafe.Pointer) int32
TEXT ·callOn(SB), NOSPLIT|NOFRAME, $0-28
	MOVQ top+0(FP), CX
	MOVQ fn+8(FP), AX
	MOVQ arg+16(FP), DI

	// C preserves these four registers.
	MOVQ (TLS), R14
	MOVQ 0(R14), R12
	MOVQ 8(R14), R13
	MOVQ SP, BX

	LEAQ (const_guardSize-const_stackSize)(CX), DX
	MOVQ DX, 0(R14)
	MOVQ CX, 8(R14)
	LEAQ -64(CX), SP // a dump reads this function's arguments from above SP
	CALL AX
	MOVQ BX, SP
	MOVQ R12, 0(R14)
	MOVQ R13, 8(R14)

	MOVL AX, ret+24(FP)
	RET
