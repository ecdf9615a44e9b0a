package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ibex-rdma/ibex/internal/launch"
	"github.com/ibex-rdma/ibex/soft-roce/rxetest"
	"github.com/ibex-rdma/ibex/verbs"
)

// asCommand makes the test binary the command. The ranks that it starts inherit it.
const asCommand = "IBEX_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
		return
	}
	m.Run()
}

type outcome struct {
	stdout, stderr string
	err            error
}

func prepare(t *testing.T, args string) (context.Context, []string) {
	t.Setenv(asCommand, "1")
	self, err := os.Executable()
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	t.Cleanup(cancel)
	return ctx, append([]string{self}, strings.Fields(args)...)
}

func run(t *testing.T, args string) outcome {
	ctx, command := prepare(t, args)
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	return outcome{stdout.String(), stderr.String(), err}
}

func runLaunched(t *testing.T, ranks int, args string) outcome {
	ctx, command := prepare(t, args)
	var stdout, stderr strings.Builder
	err := launch.Run(ctx, launch.Spec{Ranks: ranks, Command: command, Stdout: &stdout, Stderr: &stderr})
	return outcome{stdout.String(), stderr.String(), err}
}

// skipInVM is for tests that use no RDMA device, and so would only be slower there.
func skipInVM(t *testing.T) {
	if rxetest.InVM() {
		t.Skip("this test runs on the host")
	}
}

func number(t *testing.T, text string) float64 {
	n, err := strconv.ParseFloat(text, 64)
	require.NoError(t, err)
	return n
}

// find returns the number that the pattern's group matches.
func find(t *testing.T, pattern, text string) float64 {
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	require.NotNil(t, match, "no %s in\n%s", pattern, text)
	return number(t, match[1])
}

const mainWorkloads = "lat:8 rate:8 bw:65536 bibw:16384 match:64 threads:4 allreduce:12 bcast:9 allgather:9 alltoall:9 barrier overlap:262144 idle:20"

// featureWorkloads do nothing that depends on the link or the flags, so they run once.
const featureWorkloads = "computing:262144 wake:1 empty unexpected:64 busy:8 fresh:9000 ssend:9 probe:9 wildcard:8 persistent:9 wait:8 waitany:8 waitsome:8 " +
	"test:8 testall:8 testany:8 testsome:8 peek:8 get:9 put:9 fetchadd cas " + moreCollectives

const moreCollectives = "iallreduce:12 alltoallv:9 reduce:12 reducescatter:20 gather:9 scatter:9 dup split init"

// checkLines expects a figure for each of specs, and nothing else.
func checkLines(t *testing.T, o outcome, specs string) {
	require.NoError(t, o.err, o.stderr)
	var got []string
	for line := range strings.Lines(o.stdout) {
		fields := strings.Fields(line)
		require.Len(t, fields, 3, line)
		assert.Positive(t, number(t, fields[1]), line)
		got = append(got, fields[0])
	}
	assert.Equal(t, strings.Fields(specs), got)
}

// checkTable expects the first row only, as a slow machine ends the sweep early.
func checkTable(t *testing.T, o outcome, link string) {
	require.NoError(t, o.err, o.stderr)
	assert.Regexp(t, `^# link: +`+link+`\n# why: +\S`, o.stdout)
	assert.Regexp(t, `\n +bytes +lat\[us\] +bw\[MB/s\] +rate\[kmsg/s\]\n +8( +\d+\.\d+){3}\n`, o.stdout)
	assert.Regexp(t, `\n +4194304 |stopped after`, o.stdout)
}

func TestNoArgumentsPrintATable(t *testing.T) {
	skipInVM(t)
	t.Setenv("IBEX_LINK", "")
	o := run(t, "")
	checkTable(t, o, "shm")
	assert.NotContains(t, o.stdout, "software")
	assert.NotContains(t, o.stdout, "packets")
}

func TestWorkloads(t *testing.T) {
	skipInVM(t)
	t.Setenv("IBEX_LINK", "rc") // which the flag overrides
	for flags, header := range map[string]string{
		"--link shm":          `link: +shm\n(.*\n)*# memory: +plain`,
		"--link shm --alloc":  `link: +shm\n(.*\n)*# memory: +Session.Alloc`,
		"--link tcp --no-pin": `link: +tcp\n`,
	} {
		o := run(t, "workloads "+flags+" 0.005 "+mainWorkloads)
		checkLines(t, o, mainWorkloads)
		assert.Regexp(t, header, o.stderr)
	}
}

func TestJoinsALaunchersJob(t *testing.T) {
	skipInVM(t)
	prefix := filepath.Join(t.TempDir(), "cpu")
	o := runLaunched(t, 4, "workloads --link shm --cpuprofile "+prefix+" 0.005 "+mainWorkloads)
	checkLines(t, o, mainWorkloads)
	assert.Contains(t, o.stderr, "2 on shm")
	for rank := range 4 {
		profile, err := os.Stat(prefix + "." + strconv.Itoa(rank) + ".pprof")
		require.NoError(t, err)
		assert.Positive(t, profile.Size())
	}
}

func TestAnOddJobIsRefused(t *testing.T) {
	skipInVM(t)
	o := runLaunched(t, 3, "--link shm")
	assert.Error(t, o.err)
	assert.Contains(t, o.stderr, "start an even number")
	assert.Empty(t, o.stdout)
}

func TestFeatureWorkloads(t *testing.T) {
	skipInVM(t)
	checkLines(t, run(t, "workloads --link shm 0.002 "+featureWorkloads), featureWorkloads)
}

func TestCollectivesNeedNoPairs(t *testing.T) {
	skipInVM(t)
	checkLines(t, runLaunched(t, 3, "workloads --link shm 0.002 "+moreCollectives), moreCollectives)
}

func TestOneRanksFailureEndsTheOther(t *testing.T) {
	skipInVM(t)
	prefix := filepath.Join(t.TempDir(), "cpu")
	require.NoError(t, os.Mkdir(prefix+".1.pprof", 0o700))
	o := run(t, "workloads --link shm --cpuprofile "+prefix+" 0.005 lat:8")
	assert.Error(t, o.err)
	assert.Regexp(t, `rank 0: .*CPU profile`, o.stderr)
	assert.Empty(t, o.stdout)
}

func TestBadInputIsRefusedBeforeRanksStart(t *testing.T) {
	skipInVM(t)
	for args, want := range map[string]string{
		"workload":                       "unknown command",
		"workloads 1":                    "at least one workload",
		"workloads lat:8 bw:8":           "want SECONDS",
		"workloads 1 lat:8 bw:1G":        "from 8 to 16777216",
		"--json /absent/run.json":        "cannot write /absent/run.json",
		"sweep --sizes 8,4":              "from 8 bytes",
		"fabric":                         "start it with a launcher",
		"fabric --link tcp":              "takes no --link",
		"fabric --min-gbits NaN":         "want a number",
		"compare /absent/a /absent/b":    "no such file",
		"--link udp":                     "shm, rc and tcp",
		"--link rc --device absent0":     "link rc",
		"--cpuprofile /absent/directory": "no folder",
	} {
		o := run(t, args)
		assert.Error(t, o.err, args)
		assert.Contains(t, o.stderr, want, args)
		assert.Equal(t, 1, strings.Count(o.stderr, "ib_bench:"), o.stderr)
		assert.Empty(t, o.stdout, args)
	}
}

// runOnRXE runs the command over rc, and checks its account of the traffic
// against the device's own.
func runOnRXE(t *testing.T, args string) (o outcome, payload float64) {
	device := rxetest.Device(t)
	t.Setenv("IBEX_LINK", "rc")
	sentPackets := func() float64 {
		counters, err := verbs.ReadCounters(device, 1)
		require.NoError(t, err)
		return float64(counters["sent_pkts"])
	}
	before := sentPackets()
	o = run(t, args+" --device "+device)
	require.NoError(t, o.err, o.stderr)
	counted := sentPackets() - before

	text := o.stdout + o.stderr
	assert.Contains(t, text, "this device is software")
	assert.Regexp(t, `# retries: .*completer_retry_err \+\d`, text)
	payload = find(t, `sent (\d+) bytes`, text) + find(t, `and received (\d+)`, text)
	reported := find(t, `sent_pkts \+(\d+)`, text)
	assert.GreaterOrEqual(t, reported, payload/find(t, `MTU (\d+)`, text))
	assert.GreaterOrEqual(t, counted, reported)
	return o, payload
}

func TestTableOnRXE(t *testing.T) {
	o, payload := runOnRXE(t, "")
	checkTable(t, o, "rc")
	assert.Positive(t, payload)
}

func TestWorkloadsOnRXE(t *testing.T) {
	for _, flags := range []string{"", "--alloc"} {
		o, payload := runOnRXE(t, "workloads "+flags+" 0.005 "+mainWorkloads)
		checkLines(t, o, mainWorkloads)
		const leastBatches, window = 7, 16
		assert.GreaterOrEqual(t, payload, float64(leastBatches*window*65536))
	}
}
