package flat

import (
	"math/rand/v2"
	"testing"
)

func TestAgainstAMap(t *testing.T) {
	for seed := range uint64(40) {
		r, want := rand.New(rand.NewPCG(seed, 0)), make(map[int]Key)
		table := Table[int]{multiplier: 1} // so that the test chooses the homes
		for round := range 12 {
			for range r.IntN(1 << (seed%12 + 1)) {
				// Few homes make long runs, also around the end of the array.
				k, value := Key{1<<63 | r.Uint64()>>20, -(r.Uint64N(64) << 58) - 1<<53}, r.Int()
				*table.Insert(k), want[value] = value, k
			}
			keepOneIn, gone := 1+round%5, []Key(nil)
			table.DeleteFunc(func(value *int) bool {
				if *value%keepOneIn == 0 {
					return false
				}
				gone = append(gone, want[*value])
				delete(want, *value)
				return true
			})
			for value, k := range want {
				if got := table.Find(k); got == nil || *got != value || value%keepOneIn != 0 {
					t.Fatalf("seed %d, round %d: a value is lost, wrong or not deleted", seed, round)
				}
			}
			for _, k := range gone {
				if table.Find(k) != nil {
					t.Fatalf("seed %d, round %d: a deleted key is there", seed, round)
				}
			}
			if table.Len() != len(want) {
				t.Fatalf("seed %d, round %d: a length of %d, want %d", seed, round, table.Len(), len(want))
			}
			if round%6 == 5 {
				table = table.Successor()
				clear(want)
			}
		}
	}
}
