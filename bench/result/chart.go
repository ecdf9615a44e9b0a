package result

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// The plot's edges, within the viewBox of report.html.
const plotLeft, plotRight, plotTop, plotBottom = 58.0, 522.0, 12.0, 268.0

// A chart draws figures against message size.
type chart struct {
	Title, Unit    string
	Series         []series
	XTicks, YTicks []tick
}

type series struct {
	Name   string
	Points []point
}

type point struct {
	Bytes       int
	Value, X, Y float64
}

type tick struct {
	At    float64
	Label string
}

// Line returns the points of an SVG polyline.
func (s series) Line() string {
	var b strings.Builder
	for _, p := range s.Points {
		fmt.Fprintf(&b, "%g,%g ", p.X, p.Y)
	}
	return b.String()
}

// charts returns those for which the records hold a curve.
func charts(records []Record) (all []chart) {
	var tests []string
	for _, r := range records {
		if !slices.Contains(tests, r.Test) {
			tests = append(tests, r.Test)
		}
	}
	add := func(title string, m Metric, curves []series) {
		curves = slices.DeleteFunc(curves, func(s series) bool { return len(s.Points) == 0 })
		if slices.ContainsFunc(curves, func(s series) bool { return s.Points[0].Bytes != s.Points[len(s.Points)-1].Bytes }) {
			c := chart{Title: title, Unit: m.Unit(), Series: curves}
			c.layOut(m != Bandwidth)
			all = append(all, c)
		}
	}
	byTest := func(m Metric) (curves []series) {
		for _, test := range tests {
			curves = append(curves, curve(test, records, test, m))
		}
		return curves
	}
	add("Mean latency", Latency, byTest(Latency))
	add("Bandwidth", Bandwidth, byTest(Bandwidth))
	for _, test := range tests {
		var curves []series
		for _, m := range []Metric{LatencyP50, LatencyP99, LatencyP999, LatencyMax} {
			info, _ := m.info()
			curves = append(curves, curve(info.name, records, test, m))
		}
		add("Percentiles of "+test, Latency, curves)
	}
	add("Message rate", Rate, byTest(Rate))
	return all
}

func curve(name string, records []Record, test string, m Metric) series {
	s := series{Name: name}
	for _, r := range records {
		if r.Test == test && r.Bytes > 0 && r.Figures[m] > 0 {
			s.Points = append(s.Points, point{Bytes: r.Bytes, Value: r.Figures[m]})
		}
	}
	slices.SortStableFunc(s.Points, func(a, b point) int { return cmp.Compare(a.Bytes, b.Bytes) })
	return s
}

func (c *chart) layOut(logarithmic bool) {
	var sizes, values []float64
	for _, s := range c.Series {
		for _, p := range s.Points {
			sizes, values = append(sizes, math.Log2(float64(p.Bytes))), append(values, p.Value)
		}
	}
	first, last := math.Floor(slices.Min(sizes)), math.Ceil(slices.Max(sizes))
	x := scale(first, last, plotLeft, plotRight)
	for power := first; power <= last; power += math.Max(1, math.Ceil((last-first)/10)) {
		c.XTicks = append(c.XTicks, tick{x(power), byteSize(int(math.Exp2(power)))})
	}
	marks, warp := linearMarks(slices.Max(values)), func(v float64) float64 { return v }
	if logarithmic {
		marks, warp = decades(slices.Min(values), slices.Max(values)), math.Log10
	}
	y := scale(warp(marks[0]), warp(marks[len(marks)-1]), plotBottom, plotTop)
	for _, mark := range marks {
		c.YTicks = append(c.YTicks, tick{y(warp(mark)), strconv.FormatFloat(mark, 'f', -1, 32)})
	}
	for _, s := range c.Series {
		for i := range s.Points {
			p := &s.Points[i]
			p.X, p.Y = x(math.Log2(float64(p.Bytes))), y(warp(p.Value))
		}
	}
}

// scale maps low..high onto from..to, to a tenth of a pixel.
func scale(low, high, from, to float64) func(float64) float64 {
	return func(v float64) float64 { return math.Round(10*(from+(v-low)/(high-low)*(to-from))) / 10 }
}

// decades returns two or more powers of ten that enclose low..high.
func decades(low, high float64) (marks []float64) {
	for power := int(math.Floor(math.Log10(low))); len(marks) < 2 || marks[len(marks)-1] < high; power++ {
		marks = append(marks, math.Pow10(power))
	}
	return marks
}

// linearMarks counts from 0 past high, in a few round steps.
func linearMarks(high float64) (marks []float64) {
	step := decades(high/5, high/5)[0]
	for _, factor := range []float64{2, 2.5, 2} { // 1, 2, 5, 10
		if high/step > 6 {
			step *= factor
		}
	}
	for i := 0.0; (i-1)*step < high; i++ {
		marks = append(marks, i*step)
	}
	return marks
}

func byteSize(n int) string {
	for _, unit := range []string{"", "K", "M"} {
		if n < 1024 || n%1024 != 0 {
			return strconv.Itoa(n) + unit
		}
		n /= 1024
	}
	return strconv.Itoa(n) + "G"
}
