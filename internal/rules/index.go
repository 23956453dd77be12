package rules

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"
)

// maxUnwritten bounds the automatic bans that a zone keeps in memory.
const maxUnwritten = 100_000

var errUnlisted = fmt.Errorf("%d bans wait in memory; further ones apply, but are not listed", maxUnwritten)

// unwrittenBans are the automatic bans that are not in the store's index.
type unwrittenBans struct {
	// writing keeps a write that is under way from undoing a removal.
	writing sync.Mutex

	mu   sync.Mutex
	ends map[string]Moment
	// overflowed says that a ban has found no room.
	overflowed bool
}

// NoteBan adds an automatic ban that has just begun to the index. It does not wait for the store.
func (z *Zone) NoteBan(user string, length time.Duration) {
	u := &z.unwritten
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.ends) >= maxUnwritten {
		u.overflowed = true
		return
	}
	if u.ends == nil {
		u.ends = make(map[string]Moment)
	}
	// The name may be a part of a large request, which must not stay in memory with it.
	u.ends[strings.Clone(user)] = max(u.ends[user], After(length))
}

// Unban removes an operator's ban, and takes the user out of the index. The caller ends an automatic ban itself.
func (z *Zone) Unban(ctx context.Context, user string) error {
	if err := z.Remove(ctx, Ban, user); err != nil {
		return err
	}
	u := &z.unwritten
	u.writing.Lock()
	defer u.writing.Unlock()
	u.mu.Lock()
	delete(u.ends, user)
	u.mu.Unlock()
	return z.store.Unindex(ctx, user)
}

// Erase removes a user's rules, and takes them out of the index.
func (z *Zone) Erase(ctx context.Context, user string) error {
	return errors.Join(z.Unban(ctx, user), z.Remove(ctx, Override, user))
}

// Scrub leaves nothing of what was removed in the bytes of the store, if that is a file.
func (z *Zone) Scrub(ctx context.Context) error {
	if file, ok := z.store.(interface{ Scrub(context.Context) error }); ok {
		return file.Scrub(ctx)
	}
	return nil
}

// writeBans moves the unwritten bans to the store. Those that it cannot write stay, and are listed by this node.
func (z *Zone) writeBans(ctx context.Context) error {
	overflowed := z.unwritten.sweep()
	for more := !z.options.IndexInMemory; more; {
		written, err := z.writePage(ctx)
		if err != nil {
			return err
		}
		more = written == pageSize
	}
	if overflowed {
		return errUnlisted
	}
	return nil
}

func (z *Zone) writePage(ctx context.Context) (written int, err error) {
	u := &z.unwritten
	u.writing.Lock()
	defer u.writing.Unlock()
	var page []Item
	for ban := range u.all {
		page = append(page, ban)
		if len(page) == pageSize {
			break
		}
	}
	if len(page) == 0 {
		return 0, nil
	}
	if err := z.store.Index(ctx, page); err != nil {
		return 0, err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, ban := range page {
		if u.ends[ban.User] == ban.End {
			delete(u.ends, ban.User)
		}
	}
	return len(page), nil
}

// sweep drops the bans that have ended, and reports whether any found no room since the last sweep.
func (u *unwrittenBans) sweep() (overflowed bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	now := Now()
	maps.DeleteFunc(u.ends, func(_ string, end Moment) bool { return end <= now })
	if len(u.ends) == 0 {
		u.ends = nil // a map never shrinks
	}
	overflowed, u.overflowed = u.overflowed, false
	return overflowed
}

func (u *unwrittenBans) all(yield func(Item) bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for user, end := range u.ends {
		if !yield(Item{User: user, End: end}) {
			return
		}
	}
}
