package rules

import (
	"context"
	"slices"
)

// Page collects, from items in any order, the first ones that come after a given one and have not ended.
type Page struct {
	// Items are in the order of Compare.
	Items []Item

	after Item
	size  int
	now   Moment
}

// NewPage returns an empty page with room for size items.
func NewPage(after Item, size int) *Page { return &Page{after: after, size: size, now: Now()} }

// IsFull reports whether more items may come after the page.
func (p *Page) IsFull() bool { return len(p.Items) == p.size }

func (p *Page) add(item Item) {
	if item.End <= p.now || Compare(item, p.after) <= 0 || p.IsFull() && Compare(item, p.Items[p.size-1]) >= 0 {
		return
	}
	at, isKnown := slices.BinarySearchFunc(p.Items, item, Compare)
	if !isKnown {
		p.Items = slices.Insert(p.Items[:min(len(p.Items), p.size-1)], at, item)
	}
}

// ListRules adds the zone's rules of one kind to a page.
func (z *Zone) ListRules(ctx context.Context, kind Kind, page *Page) error {
	if err := z.Sync(ctx); err != nil {
		return err
	}
	for rule := range z.mirror.Load().inForce {
		if rule.Kind == kind {
			page.add(Item{User: rule.User, End: rule.End})
		}
	}
	return nil
}

// ListIndex adds the automatic bans to a page. Some may be over, since only a user's budget knows for sure.
func (z *Zone) ListIndex(ctx context.Context, page *Page) error {
	for ban := range z.unwritten.all { // first, since a ban leaves memory only once it is in the store
		page.add(ban)
	}
	if z.options.IndexInMemory {
		return nil
	}
	stored, err := z.store.Indexed(ctx, page.after, page.now, page.size)
	for _, ban := range stored {
		page.add(ban)
	}
	return err
}
