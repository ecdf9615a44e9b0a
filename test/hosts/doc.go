// Package hosts tests whole jobs across two VMs, over real RoCE v2 packets. It
// has no code of its own.
//
// The tests that boot VMs are left out of -race builds, in which an emulated
// guest is too slow.
package hosts
