// Package bench measures ibex through its public API. It is the logic of the
// ib_bench command.
//
// A [Job] finds or starts the ranks and pairs them up. Every rank then runs the
// same [Suite]: a [Sweep] over message sizes, or a list of [Workloads]. Rank 0
// hands each [Result] to a [Report] as soon as it has it, and saves them all
// through package result.
package bench
