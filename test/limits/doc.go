// Package limits tests whole jobs, a process for each rank, in tight containers,
// under floods and on crowded cores.
//
// The tests are built only without -race, which would multiply the memory that
// they measure. In a VM they shrink, unless IBEX_TEST_FULL is set.
package limits
