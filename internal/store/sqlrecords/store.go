// Package sqlrecords is the records.Store for SQLite, PostgreSQL and MySQL.
package sqlrecords

import (
	"github.com/caddyrequestguard/caddy-requestguard/internal/conn/sqlconn"
	"github.com/caddyrequestguard/caddy-requestguard/internal/records"
)

const countColumns = "click_count BIGINT NOT NULL, rejected_count BIGINT NOT NULL"

var schema = &sqlconn.Schema{
	Name:    "click_limit",
	Version: 2,
	Tables: []string{
		// A row for each user and minute.
		"clicks (id {serial}, zone {name} NOT NULL, user_id {name} NOT NULL, " + countColumns +
			", timestamp {time} NOT NULL, UNIQUE (zone, user_id, timestamp))",
		// A row for each user.
		"click_totals (id {serial}, zone {name} NOT NULL, user_id {name} NOT NULL, " + countColumns +
			", UNIQUE (zone, user_id))",
		// A row for each minute, with the sum of all users.
		"click_minutes (zone {name} NOT NULL, timestamp {time} NOT NULL, " + countColumns +
			", PRIMARY KEY (zone, timestamp))",
		// A row for each zone, which writers lock. It holds the zone's size, since COUNT would scan.
		"click_zones (zone {name} NOT NULL PRIMARY KEY, total_rows BIGINT NOT NULL, minute_rows BIGINT NOT NULL" +
			", journal_rows BIGINT NOT NULL)",
		// Large writes that wait to be merged into the tables above.
		"click_journal (id {serial}, zone {name} NOT NULL, first_user {key} NOT NULL, last_user {key} NOT NULL" +
			", entries {bytes} NOT NULL)",
		// The number of each writer's last batch, by which a repeated one is recognized.
		"click_writers (zone {name} NOT NULL, writer {name} NOT NULL, seq BIGINT NOT NULL, written {time} NOT NULL" +
			", PRIMARY KEY (zone, writer))",

		// Version 2 added the tables below. This one has a row for each zone, which the type state explains.
		"click_states (zone {name} NOT NULL PRIMARY KEY, target_total_rows BIGINT NOT NULL" +
			", target_minute_rows BIGINT NOT NULL, target_rows BIGINT NOT NULL, " + countColumns +
			", is_summed BOOLEAN NOT NULL, ranked_from BIGINT NOT NULL, ranked_after_id BIGINT NOT NULL" +
			", ranked_last_id BIGINT NOT NULL, is_ranked BOOLEAN NOT NULL, ranked_user {name} NOT NULL)",
		// The recent ranking: a row for each user with clicks in the last day, and one for each with rejections.
		"click_ranks (zone {name} NOT NULL, measure BIGINT NOT NULL, user_id {name} NOT NULL, score BIGINT NOT NULL" +
			", PRIMARY KEY (zone, measure, user_id))",
		// A row for each target, with who brought it in.
		"click_targets (zone {name} NOT NULL, target {name} NOT NULL, user_share BIGINT NOT NULL DEFAULT 0" +
			", address_share BIGINT NOT NULL DEFAULT 0, " + countColumns + ", PRIMARY KEY (zone, target))",
		// A row for each target and minute.
		"click_target_minutes (zone {name} NOT NULL, timestamp {time} NOT NULL, target {name} NOT NULL, " +
			countColumns + ", PRIMARY KEY (zone, timestamp, target))",
		// A row for each user and target.
		"click_target_totals (id {serial}, zone {name} NOT NULL, user_id {name} NOT NULL, target {name} NOT NULL, " +
			countColumns + ", UNIQUE (zone, user_id, target))",
		// A row for each user, minute and target.
		"click_target_details (id {serial}, zone {name} NOT NULL, user_id {name} NOT NULL, timestamp {time} NOT NULL" +
			", target {name} NOT NULL, " + countColumns + ", UNIQUE (zone, user_id, timestamp, target))",
	},
	Indexes: []string{
		"click_journal_by_user ON click_journal (zone, first_user, last_user)",
		"clicks_by_time ON clicks (zone, timestamp)",
		"click_totals_by_count ON click_totals (zone, click_count DESC, user_id)",
		"click_ranks_by_score ON click_ranks (zone, measure, score DESC, user_id)",
		"click_target_minutes_by_target ON click_target_minutes (zone, target, timestamp)",
		"click_target_totals_by_target ON click_target_totals (zone, target, user_id)",
		"click_target_details_by_time ON click_target_details (zone, timestamp, target)",
	},
}

type store struct {
	conn *sqlconn.Conn
	zone string
}

// New returns the store of a zone.
func New(conn *sqlconn.Conn, zone string) records.Store { return &store{conn, zone} }
