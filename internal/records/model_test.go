package records_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
	"github.com/caddyrequestguard/caddy-requestguard/internal/testenv"
)

// model is every row that a zone was given. kept has those whose minutes are not pruned yet.
type model struct{ all, kept []records.Row }

func (m *model) within(f records.Filter) (rows []records.Row) {
	source := m.kept
	if f.AllTime() {
		source = m.all
	}
	for _, r := range source {
		isInTime := f.AllTime() || r.Minute >= f.From && r.Minute < f.To
		if isInTime && (f.User == "" || r.User == f.User) && (f.Target == "" || r.Target == f.Target) {
			rows = append(rows, r)
		}
	}
	return rows
}

// edit changes or, by leaving them without a user, removes rows.
func (m *model) edit(change func(*records.Row)) {
	for _, rows := range []*[]records.Row{&m.all, &m.kept} {
		for i := range *rows {
			change(&(*rows)[i])
		}
		*rows = slices.DeleteFunc(*rows, func(r records.Row) bool { return r.User == "" })
	}
}

func withoutZeros(rows []records.Row) []records.Row {
	return slices.DeleteFunc(rows, func(r records.Row) bool { return r.Counts == records.Counts{} })
}

// slide takes some steps on each shard, or all if steps is negative.
func (z zone) slide(from records.Minute, steps int) {
	for _, shard := range z.store.Shards() {
		for i, more, err := 0, true, error(nil); more && i != steps; i++ {
			more, err = shard.Slide(z.Context(), from)
			testenv.Must(z, err)
		}
	}
}

// targets returns a filter's counts by target, with those that have none under "".
func (z zone) targets(f records.Filter) (rows []records.Row) {
	for _, shard := range z.store.Shards() {
		targets, whole, err := shard.Targets(z.Context(), f)
		testenv.Must(z, err)
		rows = slices.Concat(rows, targets, []records.Row{{Counts: whole}}, records.Negate(sumOf(targets)))
	}
	return withoutZeros(records.Sum(rows, records.ByTarget))
}

// agrees compares every read within a filter with the model.
func (z zone) agrees(m *model, f records.Filter) {
	z.Helper()
	rows := m.within(f)
	if f.Target == "" {
		z.equal(z.targets(f), records.Sum(rows, records.ByTarget)...)
	}
	if !f.AllTime() {
		var history []records.Row
		testenv.Must(z, z.store.History(z.Context(), f, func(r records.Row) { history = append(history, r) }))
		z.equal(withoutZeros(records.Sum(history, records.ByMinute)), records.Sum(rows, records.ByMinute)...)
	}
	if f.User != "" {
		return
	}
	for _, by := range records.Measures {
		q := records.TopQuery{Filter: f, By: by, N: []int{3, 300}[len(rows)%2]}
		top, err := records.Top(z.Context(), z.store, q)
		testenv.Must(z, err)
		want := slices.DeleteFunc(records.Sum(rows, records.ByUser), func(r records.Row) bool { return by.Of(r.Counts) == 0 })
		z.equal(top, q.Rank(want)...)
	}
	var exported []records.Row
	collect := func(r records.Row) error { exported = append(exported, r); return nil }
	testenv.Must(z, z.store.Totals(z.Context(), f.Target, collect))
	z.equal(records.Sum(exported, records.ByUser), records.Sum(m.within(records.Filter{Target: f.Target}), records.ByUser)...)
	exported = nil
	testenv.Must(z, z.store.Minutes(z.Context(), f.Target, collect))
	byUserAndMinute := func(r records.Row) records.Row { return records.Row{User: r.User, Minute: r.Minute} }
	everyMinute := records.Filter{Target: f.Target, To: records.LastMinute}
	z.equal(records.Sum(exported, byUserAndMinute), records.Sum(m.within(everyMinute), byUserAndMinute)...)
}

// ranksExactly checks that the recent ranking, once it has slid to a minute, has just the counts since then.
func (z zone) ranksExactly(m *model, from records.Minute) {
	z.Helper()
	z.slide(from, -1)
	f := records.Filter{From: from, To: records.LastMinute}
	for _, by := range records.Measures {
		q := records.TopQuery{Filter: f, By: by, N: 10_000}
		var want []records.Row
		for _, r := range records.Sum(m.within(f), records.ByUser) {
			if r.User != records.Overflow {
				want = append(want, records.Row{User: r.User, Counts: by.Counts(by.Of(r.Counts))})
			}
		}
		leaders, _, err := z.store.Leaders(z.Context(), q)
		testenv.Must(z, err)
		z.equal(leaders, q.Rank(withoutZeros(want))...)
	}
}

// readsFollowTheModel writes, slides, prunes, folds and erases at random. Its users have few
// minutes each, since Redis folds only those.
func readsFollowTheModel(z zone) {
	random := rand.New(rand.NewPCG(14, 1))
	start := records.MinuteOf(time.Now().Add(-time.Hour))
	targets := []string{"", "/buy", "/Buy", "/buy/1", "<b>赞", "a 1 2"}
	someUser := func() string { return fmt.Sprint("user-", random.IntN(1+random.IntN(2000))) }
	m, slidTo, prunedTo := new(model), start, start
	for seq := int64(1); seq <= 12; seq++ {
		var rows []records.Row
		for range []int{40, 1100}[seq%2] {
			r := row(someUser(), slidTo+1+records.Minute(random.IntN(int(start+7-slidTo))), 1+random.Int64N(9), random.Int64N(5)/4)
			r.Target = targets[random.IntN(len(targets))]
			rows = append(rows, r)
		}
		z.write("w", seq, rows...)
		m.all, m.kept = append(m.all, rows...), append(m.kept, rows...)

		switch user := someUser(); seq % 4 {
		case 0:
			testenv.Must(z, z.store.Erase(z.Context(), "user-1"))
			m.edit(func(r *records.Row) {
				if r.User == "user-1" {
					r.User = ""
				}
			})
		case 1:
			for _, shard := range z.store.Shards() {
				_, err := shard.Fold(z.Context(), []string{user, "user-0"})
				testenv.Must(z, err)
			}
			m.edit(func(r *records.Row) {
				if r.User == user || r.User == "user-0" {
					r.User = records.Overflow
				}
			})
		case 2:
			slidTo++
			z.slide(slidTo+1, 1+int(seq/4)) // which leaves a minute half way out
		case 3:
			prunedTo += 2
			slidTo = max(slidTo, prunedTo)
			z.prune(prunedTo)
			m.kept = slices.DeleteFunc(m.kept, func(r records.Row) bool { return r.Minute < prunedTo })
		}
		f := records.Filter{From: start + records.Minute(random.IntN(7)), To: start + 7 + records.Minute(random.IntN(2))}
		target := targets[1+random.IntN(len(targets)-1)]
		for _, f := range []records.Filter{
			{}, f, {Target: target}, {Target: target, From: f.From, To: f.To},
			{User: "user-2"}, {User: records.Overflow, From: f.From, To: f.To}, {User: "user-2", Target: target, To: f.To},
		} {
			z.agrees(m, f)
		}
		if seq%3 == 0 && slidTo < start+6 {
			z.ranksExactly(m, slidTo+1)
		}
		if z.Failed() {
			z.Fatal("after the batch ", seq)
		}
	}
}
