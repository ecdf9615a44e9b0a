package cgo

// The constants keep their C names, by which the ABI test finds them.

// Statuses.
const (
	PMIX_SUCCESS           = 0
	PMIX_ERR_TYPE_MISMATCH = -18
)

// Data types.
const (
	PMIX_BOOL        = 1
	PMIX_UINT32      = 14
	PMIX_BYTE_OBJECT = 27
)

// PMIX_GLOBAL is the scope of a value that every rank may get.
const PMIX_GLOBAL = 3

// PMIX_RANK_WILDCARD stands for the whole job.
const PMIX_RANK_WILDCARD = 0xFFFFFFFE

// Keys.
const (
	PMIX_JOB_SIZE     = "pmix.job.size"
	PMIX_LOCAL_SIZE   = "pmix.local.size"
	PMIX_COLLECT_DATA = "pmix.collect"
)
