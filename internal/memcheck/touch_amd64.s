#include "textflag.h"

// func load(p *byte)
TEXT ·load(SB), NOSPLIT, $0-8
	MOVQ p+0(FP), AX
	MOVB (AX), AX
	RET

// func rewrite(p *byte)
TEXT ·rewrite(SB), NOSPLIT, $0-8
	MOVQ p+0(FP), AX
	LOCK
	ORB $0, (AX)
	RET
