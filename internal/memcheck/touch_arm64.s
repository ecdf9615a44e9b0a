#include "textflag.h"

// func load(p *byte)
TEXT ·load(SB), NOSPLIT, $0-8
	MOVD  p+0(FP), R0
	MOVBU (R0), R1
	RET

// func rewrite(p *byte)
TEXT ·rewrite(SB), NOSPLIT, $0-8
	MOVD p+0(FP), R0

again:
	LDAXRB (R0), R1
	STLXRB R1, (R0), R2
	CBNZ   R2, again
	RET
