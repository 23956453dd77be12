package memstore

import (
	"container/heap"
	"container/list"

	"github.com/caddyrequestguard/caddy-requestguard/internal/bounded/quota"
)

// holder is a client that has responses.
type holder struct {
	share     quota.Share
	responses list.List // of *response, oldest first
	// held is all that the client held, claims too, when it was last ranked.
	held  int64
	index int // in the heap
}

// holders finds the client that holds most. A full store asks for each request, so a
// search of all clients would take too long. The zero value is empty.
type holders struct {
	byShare map[quota.Share]*holder
	ranking holderHeap
}

// of returns a client's holder, which it adds if there is none.
func (hs *holders) of(share quota.Share) *holder {
	if hs.byShare == nil {
		hs.byShare = make(map[quota.Share]*holder)
	}
	h := hs.byShare[share]
	if h == nil {
		h = &holder{share: share}
		hs.byShare[share] = h
		heap.Push(&hs.ranking, h)
	}
	return h
}

func (hs *holders) remove(h *holder) {
	delete(hs.byShare, h.share)
	heap.Remove(&hs.ranking, h.index)
}

// rank moves a holder to the place for what it holds now.
func (hs *holders) rank(h *holder, q *quota.Quota) {
	h.held = q.Held(h.share)
	heap.Fix(&hs.ranking, h.index)
}

// largest returns the holder that holds most, and how much. One whose claims or
// responses have gone since it was ranked loses its place only here.
func (hs *holders) largest(q *quota.Quota) (*holder, int64) {
	for len(hs.ranking) > 0 {
		top := hs.ranking[0]
		hs.rank(top, q)
		if top.index == 0 {
			return top, top.held
		}
	}
	return nil, 0
}

// holderHeap implements heap.Interface, with the largest holder on top.
type holderHeap []*holder

func (hh *holderHeap) Len() int { return len(*hh) }

func (hh *holderHeap) Less(i, j int) bool { return (*hh)[i].held > (*hh)[j].held }

func (hh *holderHeap) Swap(i, j int) {
	h := *hh
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (hh *holderHeap) Push(item any) {
	h := item.(*holder)
	h.index = len(*hh)
	*hh = append(*hh, h)
}

func (hh *holderHeap) Pop() any {
	last := len(*hh) - 1
	h := (*hh)[last]
	(*hh)[last] = nil
	*hh = (*hh)[:last]
	return h
}
