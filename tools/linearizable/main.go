// Command linearizable has Porcupine check a history from `cargo xtask chaos`, in which each key is a register.
//
//	linearizable HISTORY.json PICTURE.html
//
// It exits with 3 if the history is not linearizable, and then draws the first key that shows it.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"math"
	"os"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

const (
	absent   = ""
	anyValue = "*"
	patience = 5 * time.Minute
)

// An operation replaces Expected with Value. A read is one that finds what it leaves.
type operation struct {
	Client          int
	Key             int
	Call, Return    int64
	Expected, Value string
	Outcome         string
}

func step(state, input, _ any) (bool, any) {
	current, op := state.(string), input.(operation)
	matches := op.Expected == current || op.Expected == anyValue && current != absent
	switch op.Outcome {
	case "done":
		return matches, op.Value
	case "conflict":
		return !matches && current != absent, current
	case "missing":
		return !matches && current == absent, current
	case "unknown":
		if matches {
			return true, op.Value
		}
		return true, current
	}
	panic("no such outcome: " + op.Outcome)
}

var register = porcupine.Model{
	Init: func() any { return absent },
	Step: step,
	DescribeOperation: func(input, _ any) string {
		op := input.(operation)
		return fmt.Sprintf("%q to %q: %s", op.Expected, op.Value, op.Outcome)
	},
}

func load(path string) map[int][]porcupine.Operation {
	var operations []operation
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &operations)
	}
	if err != nil {
		log.Fatal(err)
	}
	byKey := map[int][]porcupine.Operation{}
	for _, op := range operations {
		// It may take effect at any later time. After all the others is as good as never.
		if op.Outcome == "unknown" {
			op.Return = math.MaxInt64
		}
		byKey[op.Key] = append(byKey[op.Key], porcupine.Operation{ClientId: op.Client, Input: op, Call: op.Call, Return: op.Return})
	}
	return byKey
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: linearizable HISTORY.json PICTURE.html")
	}
	byKey := load(os.Args[1])
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		switch porcupine.CheckOperationsTimeout(register, byKey[key], patience) {
		case porcupine.Unknown:
			log.Fatalf("key %d: no verdict within %v", key, patience)
		case porcupine.Illegal:
			_, info := porcupine.CheckOperationsVerbose(register, byKey[key], patience)
			if err := porcupine.VisualizePath(register, info, os.Args[2]); err != nil {
				log.Print(err)
			}
			fmt.Printf("the history of key %d is not linearizable\n", key)
			os.Exit(3)
		}
	}
}
