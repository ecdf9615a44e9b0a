package perftest

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ibex-rdma/ibex/bench/result"
	"github.com/ibex-rdma/ibex/verbs"
)

// setting is a line of the heading, and a key of perftest's JSON.
type setting struct {
	label, key string
	value      any // a string or an int
	unit       string
}

func onOff(on bool) string { return pick(on, "ON", "OFF") }

func (s Setup) title() string {
	verb := map[Verb]string{
		Send: "Send", Write: "RDMA_Write", Read: "RDMA_Read", Atomic: pick(s.CompareSwap, "Atomic CMP_AND_SWAP", "Atomic FETCH_AND_ADD"),
	}[s.Test.Verb]
	return verb + pick(s.Bidirectional, " Bidirectional", "") + pick(s.Test.Latency, " Latency Test", " BW Test")
}

func (s Setup) settings() []setting {
	var list []setting
	add := func(applies bool, label, key string, value any, unit string) {
		if applies {
			list = append(list, setting{label, key, value, unit})
		}
	}
	add(true, "Dual-port", "Dual_port", "OFF", "")
	add(true, "Device", "Device", s.Device.Name, "")
	add(true, "Number of qps", "Number_of_qps", s.QPs, "")
	add(true, "Transport type", "Transport_type", pick(s.Device.Transport == verbs.TransportIWARP, "IW", "IB"), "")
	add(true, "Connection type", "Connection_type", pick(s.Datagram, "UD", "RC"), "")
	add(true, "Using SRQ", "Using_SRQ", "OFF", "")
	add(true, "TX depth", "TX_depth", s.TxDepth, "")
	add(s.PostList > 1, "Post List", "Post_List", s.PostList, "")
	add(s.usesReceives(), "RX depth", "RX_depth", s.RxDepth, "")
	add(!s.Test.Latency, "CQ Moderation", "CQ_Moderation", s.CQMod, "")
	add(true, "Mtu", "Mtu", s.MTU, "[B]")
	add(true, "Link type", "Link_type", pick(s.Port.LinkLayer == verbs.Ethernet, "Ethernet", "IB"), "")
	add(!s.CM, "GID index", "GID_index", int(s.GID.Index), "")
	add(!s.Test.Verb.fetches(), "Max inline data", "Max_inline_data", s.Inline, "[B]")
	add(s.Test.Verb.fetches(), "Outstand reads", "Outstand_reads", s.Outstanding, "")
	add(true, "rdma_cm QPs", "rdma_cm_QPs", onOff(s.CM), "")
	add(true, "Data ex. method", "Data_ex_method", "Ethernet", "")
	return list
}

// ownSettings are those that perftest's heading lacks.
func (s Setup) ownSettings() []setting {
	return []setting{
		{"Events", "events", onOff(s.Events), ""},
		{"Warm-up", "warm_up", onOff(s.WarmUp), ""},
		{"Verify", "verify", onOff(s.Verify), ""},
		{"Core", "core", pick[any](s.Core == Auto, "any", s.Core), ""},
	}
}

// Table prints a test in perftest's layout.
type Table struct {
	Format

	Out io.Writer
	// Only, if it is one of [Figures], prints that alone for each row.
	Only string

	columns []column
}

// Figures returns what [Table.Only] may name for a test.
func Figures(test Test) []string {
	return pick(test.Latency, []string{"latency"}, []string{"bandwidth", "message_rate"})
}

var (
	figureKeys = map[string]string{"latency": "t_avg", "bandwidth": "BW_average", "message_rate": "MsgRate"}
	rule       = strings.Repeat("-", 87) + "\n"
)

func (t *Table) Setup(s Setup) {
	t.columns = t.Format.columns(s.Options)
	if t.Only != "" {
		return
	}
	fmt.Fprintf(t.Out, "%s%20s%s\n", rule, "", s.title())
	for i, item := range append(s.settings(), pick(t.Stock, nil, s.ownSettings())...) {
		const paired = 6 // the first settings stand two to a line
		fmt.Fprintf(t.Out, " %-15s : %v%s%s", item.label, item.value, item.unit, pick(i < paired && i%2 == 0, "\t\t", "\n"))
	}
	if s.Device.Software && !t.Stock {
		fmt.Fprintf(t.Out, " %-15s : %s\n", "Note", result.SoftwareWarning)
	}
	fmt.Fprint(t.Out, rule)
	t.address("local", s.Local)
	t.address("remote", s.Remote)
	fmt.Fprint(t.Out, rule)
	_ = t.line(func(c column) string { return c.heading }, "errors") // the first row meets the same failure
}

func (t *Table) address(side string, a Address) {
	for _, qp := range a.QPs {
		fmt.Fprintf(t.Out, " %s address: LID %#04x QPN %#04x RKey %#06x VAddr %#014x GID %s\n",
			side, uint16(a.LID), uint32(qp.QPN), uint32(qp.Memory.RKey), qp.Memory.Addr, a.GID)
	}
}

func (t *Table) Row(r Row) error {
	if t.Only == "" {
		return t.line(func(c column) string { return c.text(r) }, r.troubleText())
	}
	at := slices.IndexFunc(t.columns, func(c column) bool { return c.key == figureKeys[t.Only] })
	if at < 0 {
		return fmt.Errorf("--output=%s is no figure of the client's test", t.Only)
	}
	_, err := fmt.Fprintf(t.Out, "%f\n", t.columns[at].value(r))
	return err
}

func (t *Table) line(cell func(column) string, last string) error {
	var line strings.Builder
	for _, c := range t.columns {
		fmt.Fprintf(&line, " %-*s  ", max(len(c.heading), 8), cell(c))
	}
	_, err := fmt.Fprintln(t.Out, strings.TrimRight(line.String()+" "+pick(t.Stock, "", last), " "))
	return err
}

// Close rules off the last table, as perftest does.
func (t *Table) Close() {
	if t.columns != nil && t.Only == "" {
		fmt.Fprint(t.Out, rule)
	}
}
