package admin

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"net/http"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

// export streams CSV, for as long as its reader stays.
func (c *call) export() error {
	target, err := c.target()
	if err != nil {
		return err
	}
	var stores []records.Store
	err = c.zone.Records.EachStore(c.ctx, func(store records.Store) error {
		stores = append(stores, store)
		return nil
	})
	if err != nil {
		return err
	}
	columns, read := []string{"zone", "user", "clicks", "rejected", "minute"}, records.Store.Minutes
	if c.query.Has("totals") && c.query.Get("totals") != "false" {
		columns, read = columns[:4], records.Store.Totals
	}

	c.w.Header().Set("Content-Type", "text/csv; charset=utf-8")
	out := csv.NewWriter(bufio.NewWriterSize(c.w, 64<<10))
	err = out.Write(columns)
	write := func(row records.Row) error {
		clicks, rejected := strconv.FormatInt(row.Clicks, 10), strconv.FormatInt(row.Rejected, 10)
		cells := []string{c.zone.Name, asText(row.User), clicks, rejected, row.Minute.Time().Format(time.RFC3339)}
		return out.Write(cells[:len(columns)])
	}
	for _, store := range stores {
		err = cmp.Or(err, read(store, c.r.Context(), target, write))
	}
	out.Flush()
	if err != nil {
		c.Log.Error("an export broke off", zap.Error(err))
		panic(http.ErrAbortHandler) // so that a part is not taken for the whole
	}
	return nil
}

// asText keeps a spreadsheet from taking a name for a formula.
func asText(name string) string {
	trimmed := strings.TrimLeft(name, " \t\r\n")
	if trimmed != "" && strings.IndexByte("=+-@'", trimmed[0]) >= 0 {
		return "'" + name
	}
	return name
}
