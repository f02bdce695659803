// Short-lived trees beside a long-lived one.
package main

import (
	"os"
	"runtime/debug"
)

type node struct{ left, right *node }

func tree(depth int) *node {
	if depth == 0 {
		return nil
	}
	return &node{tree(depth - 1), tree(depth - 1)}
}

var kept, last *node

func main() {
	debug.SetGCPercent(20)
	if os.Getenv("CURED") != "" {
		debug.SetGCPercent(4000)
		debug.SetMemoryLimit(512 << 20)
	}
	kept = tree(18)
	for round := 0; round < 1000; round++ {
		last = tree(12)
	}
}
