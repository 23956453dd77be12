// Package flat is a hash table with linear probing that holds its values in one
// array. A lookup costs one cache miss, where a map of pointers costs three or
// four, and that is most of the time that a rate limit's decision takes.
package flat

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/maphash"
	"iter"
	"math/bits"
	"math/rand/v2"
)

// Key is a 128-bit hash that stands for a name, so a long name costs no more
// memory than a short one. Its first word is never zero, which marks an empty slot.
type Key [2]uint64

const nonZero = 1 << 63

// These are random in each process, so that no client can choose names that
// have the same key or fall into one shard.
var (
	seeds           = [...]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed(), maphash.MakeSeed()}
	shardMultiplier = rand.Uint64() | 1
)

// KeyOf returns the key of a name within a scope. It is valid only in this process.
func KeyOf(scope, name string) Key {
	first := maphash.String(seeds[0], name) + maphash.String(seeds[1], scope)
	return Key{first | nonZero, maphash.String(seeds[2], name)}
}

// StableKeyOf is a slower KeyOf whose keys are the same in every process, so
// that they can be stored. It must not change.
func StableKeyOf(scope, name string) Key {
	text := binary.AppendUvarint(make([]byte, 0, 128), uint64(len(scope)))
	text = append(text, scope...)
	text = append(text, name...)
	sum := sha256.Sum256(text)
	return Key{binary.BigEndian.Uint64(sum[:]) | nonZero, binary.BigEndian.Uint64(sum[8:])}
}

// Part returns the key of a numbered part of what k names, in the same shard.
func (k Key) Part(n uint64) Key { return Key{k[0], k[1] + n*0x9e3779b97f4a7c15} }

// Shard returns a number below count that is independent of the key's slot.
func (k Key) Shard(count uint64) uint64 {
	shard, _ := bits.Mul64(k[0]*shardMultiplier, count)
	return shard
}

type slot[V any] struct {
	key   Key
	value V
}

// Table maps keys to values. Its zero value is an empty table, and it is not
// safe for concurrent use. A pointer to a value is valid until the next Insert
// or DeleteFunc.
type Table[V any] struct {
	slots []slot[V]
	count int
	// expected is the number of values that the first Insert allocates for.
	expected int
	// multiplier scatters the keys over the slots. It is random, so that no one
	// can choose keys, or an order of inserting them, that make searches long.
	multiplier uint64
}

// Len returns the number of values.
func (t *Table[V]) Len() int { return t.count }

// home returns the index at which the search for a key starts.
func (t *Table[V]) home(k Key) int {
	index, _ := bits.Mul64((k[1]^k[0]<<8)*t.multiplier, uint64(len(t.slots)))
	return int(index)
}

func (t *Table[V]) after(index int) int {
	if index+1 == len(t.slots) {
		return 0
	}
	return index + 1
}

// probe returns the key's slot, or the empty one where it belongs.
func (t *Table[V]) probe(k Key) *slot[V] {
	for i := t.home(k); ; i = t.after(i) {
		if s := &t.slots[i]; s.key[0] == k[0] && s.key[1] == k[1] || s.key[0] == 0 {
			return s
		}
	}
}

// Find returns nil if the key is not there.
func (t *Table[V]) Find(k Key) *V {
	if t.count == 0 {
		return nil
	}
	if s := t.probe(k); s.key[0] != 0 {
		return &s.value
	}
	return nil
}

// Insert adds a key that is not there, with the zero value.
func (t *Table[V]) Insert(k Key) *V {
	t.count++
	// The table grows late and by little: a dense one spans fewer pages, and is faster.
	if t.count > len(t.slots)*4/5 {
		t.resize(max(8, len(t.slots)*5/4, t.expected*3/2))
	}
	s := t.probe(k)
	s.key = k
	return &s.value
}

func (t *Table[V]) resize(size int) {
	if t.multiplier == 0 {
		t.multiplier = rand.Uint64() | 1
	}
	old := t.slots
	t.slots = make([]slot[V], size)
	for i := range old {
		if old[i].key[0] != 0 {
			*t.probe(old[i].key) = old[i]
		}
	}
}

// All yields each key and its value. The loop must not insert or delete.
func (t *Table[V]) All() iter.Seq2[Key, *V] {
	return func(yield func(Key, *V) bool) {
		for i := range t.slots {
			if s := &t.slots[i]; s.key[0] != 0 && !yield(s.key, &s.value) {
				return
			}
		}
	}
}

// Successor returns an empty table that takes as many values as this one holds
// without growing step by step.
func (t *Table[V]) Successor() Table[V] { return Table[V]{expected: t.count, multiplier: t.multiplier} }

// DeleteFunc removes the values that del picks, and gives back the memory
// of a table that is mostly empty. It may ask twice about a value that stays.
func (t *Table[V]) DeleteFunc(del func(*V) bool) {
	for i := range t.slots {
		for t.slots[i].key[0] != 0 && del(&t.slots[i].value) {
			t.remove(i)
		}
	}
	if t.count <= len(t.slots)/4 {
		t.resize(2 * t.count)
	}
}

// remove empties a slot. A search stops at an empty slot, so each later value
// whose search passes the gap moves into it.
func (t *Table[V]) remove(gap int) {
	size := len(t.slots)
	for i := t.after(gap); t.slots[i].key[0] != 0; i = t.after(i) {
		if (i-t.home(t.slots[i].key)+size)%size >= (i-gap+size)%size {
			t.slots[gap] = t.slots[i]
			gap = i
		}
	}
	t.slots[gap] = slot[V]{}
	t.count--
}
