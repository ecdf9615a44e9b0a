// Rivals runs the workloads of ib_bench on ibex and on MPI libraries in turn, and
// presents ibex's ratios to the best of them. "make compare" and "make sweep" run it.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"time"
)

const usage = `usage: rivals [flags] measure FILE shm|tcp|rc NAME:ARG...   replace those rows of FILE
       rivals import FILE shm|tcp|rc                       likewise, from Go benchmarks on stdin
       rivals table|plot|worst FILE...                     Markdown, SVG, or the worst ratios first`

var (
	mpiDir   = flag.String("mpi", "", "the folder that bench/rivals/install filled")
	ibBench  = flag.String("ib_bench", "ib_bench", "the ib_bench to run")
	ranks    = flag.Int("ranks", 2, "the number of ranks")
	against  = flag.String("against", "", "only these rivals, parted by semicolons")
	rounds   = flag.Int("rounds", 3, "how many figures each contender should have for each workload")
	seconds  = flag.String("seconds", "0.15", "the time given to one measurement")
	together = flag.Int("together", 100, "the most workloads that share a start-up")
	limit    = flag.Duration("limit", 3*time.Second, "cuts off a workload that crawls")
	startUp  = flag.Duration("start-up", 2*time.Second, "what a launch may take beside that")
	places   = flag.Int("places", 0, "in how many placements of the cores to measure, 1 or 2; 0 ignores them")
	budget   = flag.Duration("budget", time.Minute, "with -places, how long to go on while figures are missing")
)

func main() {
	log.SetFlags(0)
	flag.Usage = func() {
		log.Print(usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	if err := run(flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	switch {
	case len(args) > 3 && args[0] == "measure":
		samples, err := measure(args[2], args[3:])
		return errors.Join(err, save(args[1], samples))
	case len(args) == 3 && args[0] == "import":
		samples, err := readBenchmarks(os.Stdin, args[2])
		return errors.Join(err, save(args[1], samples))
	case len(args) < 2 || presentations[args[0]] == nil:
		return errors.New(usage)
	}
	samples, err := load(args[1:]...)
	if err != nil {
		return err
	}
	if len(samples) == 0 {
		return fmt.Errorf("no measurements in %v", args[1:])
	}
	return presentations[args[0]](os.Stdout, samples)
}
