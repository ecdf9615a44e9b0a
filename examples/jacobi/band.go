package main

import (
	"math"
	"slices"
)

// band is one rank's rows of the plate, inside a border of one point. The border
// is the plate's edge, or a halo: a copy of a neighbour's row.
type band struct {
	side       int
	top        int // the plate's row that rows[0] is
	rows, next [][]float64
}

func newBand(side, rank, ranks int) *band {
	b := &band{side: side, top: side * rank / ranks}
	bottom := side*(rank+1)/ranks + 1
	for y := b.top; y <= bottom; y++ {
		row := make([]float64, side+2)
		for x := range row {
			if x == 0 || y == 0 || x == side+1 || y == side+1 {
				row[x] = b.exact(x, y)
			}
		}
		b.rows, b.next = append(b.rows, row), append(b.next, slices.Clone(row))
	}
	return b
}

// exact is the answer: at every point it equals the mean of the four around it.
func (b *band) exact(x, y int) float64 {
	return 1 + float64(x*x-y*y)/float64((b.side+1)*(b.side+1))
}

// sweep replaces each point by the mean of the four around it, and returns the largest change.
func (b *band) sweep() (change float64) {
	for y := 1; y < len(b.rows)-1; y++ {
		above, row, below := b.rows[y-1], b.rows[y], b.rows[y+1]
		for x := 1; x <= b.side; x++ {
			b.next[y][x] = (above[x] + below[x] + row[x-1] + row[x+1]) / 4
			change = max(change, math.Abs(b.next[y][x]-row[x]))
		}
	}
	b.rows, b.next = b.next, b.rows
	return change
}

func (b *band) worstError() (worst float64) {
	for y := 1; y < len(b.rows)-1; y++ {
		for x, temperature := range b.rows[y] {
			worst = max(worst, math.Abs(temperature-b.exact(x, b.top+y)))
		}
	}
	return worst
}
