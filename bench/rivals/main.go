// Rivals runs the workloads of ib_bench on ibex and on MPI libraries in turn, and
// prints each of ibex's ratios to the best of them. "make compare" runs it.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	mpiDir  = flag.String("mpi", "", "the folder that bench/rivals/install filled")
	ibBench = flag.String("ib_bench", "ib_bench", "the ib_bench to run")
	rounds  = flag.Int("rounds", 5, "how often each contender runs each workload")
	seconds = flag.String("seconds", "0.15", "the time given to one measurement")
	limit   = flag.Duration("limit", 10*time.Second, "ends a contender that crawls, as some do with many threads")
	ranks   = flag.Int("ranks", 2, "the number of ranks")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if flag.NArg() < 2 || *mpiDir == "" {
		log.Fatal("usage: rivals -mpi DIR [flags] shm|tcp|rc NAME:ARG...")
	}
	link, specs := flag.Arg(0), flag.Args()[1:]
	field, err := contenders(link)
	if err != nil {
		log.Fatal(err)
	}
	var samples []sample
	for range *rounds {
		for _, group := range launches(link, specs) {
			for _, c := range field {
				samples = append(samples, measure(c, link, group)...)
			}
		}
	}
	printTable(os.Stdout, link, specs, samples)
}

// launches groups the workloads that share a start-up. On shm each has its own,
// since the cores may move within a second. Elsewhere only threads stand apart,
// so that the other workloads run without MPI's locks.
func launches(link string, specs []string) [][]string {
	if link == "shm" {
		return slices.Collect(slices.Chunk(specs, 1))
	}
	byLevel := make([][]string, 2)
	for _, spec := range specs {
		level := 0
		if strings.HasPrefix(spec, "threads:") {
			level = 1
		}
		byLevel[level] = append(byLevel[level], spec)
	}
	return slices.DeleteFunc(byLevel, func(group []string) bool { return group == nil })
}

// measure runs one contender. On shm it drops a run during which the cores moved.
func measure(c contender, link string, specs []string) []sample {
	if c.only != "" && !strings.HasPrefix(specs[0], c.only) {
		return nil
	}
	place := func() placement { return anywhere }
	if link == "shm" {
		place = findPlacement
	}
	ctx, cancel := context.WithTimeout(context.Background(), *limit)
	defer cancel()
	cmd := exec.CommandContext(ctx, c.command[0], slices.Concat(c.command[1:], []string{*seconds}, specs)...)
	cmd.Env = append(os.Environ(), "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1")
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, 3*time.Second

	before := place()
	out, err := cmd.Output()
	if err != nil {
		log.Printf("%s did not finish %s: %v", c.name, strings.Join(specs, " "), err)
	}
	if place() != before {
		return nil
	}
	var samples []sample
	for line := range strings.Lines(string(out)) {
		s := sample{who: c.name, place: before}
		if _, err := fmt.Sscan(line, &s.spec, &s.value, &s.unit); err == nil && slices.Contains(specs, s.spec) {
			samples = append(samples, s)
		}
	}
	return samples
}

func rankCount() string { return strconv.Itoa(*ranks) }
