package main

import (
	"errors"
	"fmt"
	"html"
	"io"
	"math"
	"strings"
)

// The plot's measures, in pixels.
const (
	plotWidth  = 760
	axisLeft   = 250
	axisRight  = plotWidth - 50
	axisTop    = 56
	lineHeight = 19
)

// A page's theme need not be the system's, so the plot brings its own background.
// plotStyle has no CSS variables, which image viewers that use librsvg draw as black.
const plotStyle = `<style>
svg { font: 13px sans-serif }
rect { fill: #fff } text { fill: #1f2328 } .grid { stroke: #d8dee4 } .par { stroke: #1f2328 }
.ahead { color: #0969da } .behind { color: #bc4c00 }
g line { stroke: currentColor; stroke-width: 2; stroke-linecap: round } g circle, g text { fill: currentColor }
g text { stroke: #fff; stroke-width: 4; paint-order: stroke }
@media (prefers-color-scheme: dark) {
rect { fill: #0d1117 } text { fill: #e6edf3 } .grid { stroke: #30363d } .par { stroke: #e6edf3 }
.ahead { color: #58a6ff } .behind { color: #f0883e } g text { stroke: #0d1117 }
}
</style>`

var linkTitles = strings.NewReplacer("rc", "rc, on soft-RoCE", "tcp", "tcp, on loopback")

// plot draws each row's ratio and its range, on a logarithmic axis.
func plot(w io.Writer, samples []sample) error {
	rows, _ := summarize(samples)
	if rows = filter(rows, func(r row) bool { return r.rival != "" }); len(rows) == 0 {
		return errors.New("there is no ratio to plot")
	}
	first, last := -1.0, 1.0 // powers of ten
	for _, r := range rows {
		first, last = min(first, math.Floor(math.Log10(r.low))), max(last, math.Ceil(math.Log10(r.high)))
	}
	x := func(ratio float64) float64 {
		return axisLeft + (math.Log10(ratio)-first)/(last-first)*(axisRight-axisLeft)
	}
	tables := distinct(rows, row.table)
	bottom := axisTop + (len(rows)+2*len(tables))*lineHeight - lineHeight/2

	var b strings.Builder
	text := func(x float64, y int, attributes, words string) {
		fmt.Fprintf(&b, "<text x=\"%.1f\" y=\"%d\" %s>%s</text>\n", x, y+4, attributes, html.EscapeString(words))
	}
	line := func(x1, x2 float64, y1, y2 int, class string) {
		fmt.Fprintf(&b, "<line x1=\"%.1f\" x2=\"%.1f\" y1=\"%d\" y2=\"%d\" class=%q/>\n", x1, x2, y1, y2, class)
	}
	text(plotWidth/2, 18, `text-anchor="middle" font-weight="bold"`, "Times as fast as the best rival: the median, and the range of ibex's runs")
	for power := first; power <= last; power++ {
		ratio, class := math.Pow(10, power), "grid"
		if power == 0 {
			class = "par"
		}
		line(x(ratio), x(ratio), axisTop, bottom, class)
		for _, y := range []int{axisTop - 12, bottom + 12} {
			text(x(ratio), y, `text-anchor="middle"`, rounded(ratio, 1)+"×")
		}
	}
	y := axisTop - lineHeight/2
	for _, table := range tables {
		y += lineHeight
		text(16, y, `font-weight="bold"`, linkTitles.Replace(table))
		for _, r := range filter(rows, func(r row) bool { return r.table() == table }) {
			y += lineHeight
			text(28, y, "", r.label())
			class, beside, anchor := "ahead", x(r.high)+8, "start"
			if r.ratio < 1 {
				class, beside, anchor = "behind", x(r.low)-8, "end"
			}
			line(axisLeft, axisRight, y, y, "grid")
			fmt.Fprintf(&b, "<g class=%q><circle cx=\"%.1f\" cy=\"%d\" r=\"4\"/>\n", class, x(r.ratio), y)
			line(x(r.low), x(r.high), y, y, "range")
			text(beside, y, fmt.Sprintf("text-anchor=%q", anchor), rounded(r.ratio, 2))
			b.WriteString("</g>\n")
		}
		y += lineHeight
	}
	_, err := fmt.Fprintf(w, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d">
%[3]s
<rect width="100%%" height="100%%" rx="6"/>
%[4]s</svg>
`, plotWidth, bottom+30, plotStyle, b.String())
	return err
}
