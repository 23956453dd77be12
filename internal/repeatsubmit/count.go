package repeatsubmit

import (
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

// countDuplicate adds to the records that the report reads. The result stands in the place
// of a user, and the path is the target. A duplicate that a dry run lets pass is a click.
func (s *submission) countDuplicate(result string) {
	if s.Duplicates == nil {
		return
	}
	_, asked := s.Original()
	row := records.Row{User: result, Minute: s.Duplicates.Minute(), Counts: records.Counts{Rejected: 1}}
	row.Target = records.Target(s.publicPath(asked))
	if s.DryRun {
		row.Counts = records.Counts{Clicks: 1}
	}
	s.Duplicates.Add(row, s.ClientIP())
}
