package sqlconn

import (
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Schema is a versioned set of tables that creates itself. Queries name the tables
// and indexes as the Schema does, and a Session adds the prefix. A later version
// may only add tables and indexes, which are created where an earlier one is stored.
type Schema struct {
	Name    string
	Version int
	// Tables are CREATE TABLE statements without those two words. {serial},
	// {name}, {time}, {key} and {bytes} stand for the dialect's types.
	Tables []string
	// Indexes are CREATE INDEX statements without those two words.
	Indexes []string

	compile sync.Once
	pattern *regexp.Regexp
}

// versionTable has a row for each Schema, which is written after all its tables are there.
const versionTable = "request_guard_schema (name {name} NOT NULL PRIMARY KEY, version BIGINT NOT NULL)"

var (
	validPrefix = regexp.MustCompile(`^[a-z][a-z0-9_]{0,29}$`)
	// columnPattern finds the columns of a table: a name in lower case, then a type.
	columnPattern = regexp.MustCompile(`[(,]\s*([a-z_0-9]+) (?:\{|BIGINT|INTEGER|SMALLINT|BOOLEAN)`)
)

// TablePrefix checks a prefix, and returns it with the underscore that ends it.
func TablePrefix(prefix string) (string, error) {
	if prefix == "" {
		return "", nil
	}
	if !validPrefix.MatchString(prefix) {
		return "", fmt.Errorf("the table prefix %q must be a lower-case letter, "+
			"then at most 29 such letters, digits or underscores", prefix)
	}
	return strings.TrimSuffix(prefix, "_") + "_", nil
}

// nameOf returns the name of a table or index, which starts its definition.
func nameOf(definition string) string { return strings.Fields(definition)[0] }

// names matches the names of the schema's tables and indexes in a query.
func (s *Schema) names() *regexp.Regexp {
	s.compile.Do(func() {
		var names []string
		for _, definition := range slices.Concat([]string{versionTable}, s.Tables, s.Indexes) {
			names = append(names, nameOf(definition))
		}
		s.pattern = regexp.MustCompile(`\b(?:` + strings.Join(names, "|") + `)\b`)
	})
	return s.pattern
}

// ensure checks that the tables are ours and of this version, and creates those that
// are missing. If none is, it only reads, so the account needs no right to create then.
func (s *Schema) ensure(reader, writer Session) error {
	complete, err := s.check(reader)
	if errors.Is(err, errForeignTable) {
		// Another node may have created and filled the tables while we looked at them.
		complete, err = s.check(reader)
	}
	if err != nil || complete {
		return err
	}
	if err := s.create(writer); err != nil {
		return fmt.Errorf("creating the %s tables: %w", s.Name, err)
	}
	return nil
}

var errForeignTable = errors.New("was not created by Request Guard, which leaves it alone; " +
	"to have other table names, set prefix, as in: sql <dsn> { prefix guard }")

// check reports whether the version and all tables are there. It fails on a table that
// is not ours. The version alone does not prove that one is, since an early release
// wrote it even where an application's table had the name.
func (s *Schema) check(db Session) (complete bool, err error) {
	version, err := s.storedVersion(db)
	if err != nil {
		return false, err
	}
	if version > s.Version {
		return false, fmt.Errorf("the %s tables have format version %d, and this release reads version %d",
			s.Name, version, s.Version)
	}
	complete = version == s.Version
	for _, table := range s.Tables {
		exists, err := hasTable(db, table)
		if err == nil && exists && version == 0 {
			err = mustBeEmpty(db, nameOf(table))
		}
		if err != nil {
			return false, err
		}
		complete = complete && exists
	}
	return complete, nil
}

// storedVersion returns 0 if the schema was never completely created.
func (s *Schema) storedVersion(db Session) (version int, err error) {
	exists, err := hasTable(db, versionTable)
	if err != nil || !exists {
		return 0, err
	}
	err = db.QueryRow("SELECT COALESCE(MAX(version), 0) FROM request_guard_schema WHERE name = ?", s.Name).Scan(&version)
	return version, err
}

// hasTable reports whether a table exists, and fails if it lacks one of our columns.
func hasTable(db Session, definition string) (bool, error) {
	name := db.prefix + nameOf(definition)
	var columns []string
	err := db.Each(db.Dialect.columns, Args{name}, func(row *sql.Rows) error {
		var column string
		err := row.Scan(&column)
		columns = append(columns, column)
		return err
	})
	if err != nil || len(columns) == 0 {
		return false, err
	}
	for _, match := range columnPattern.FindAllStringSubmatch(definition, -1) {
		if !slices.Contains(columns, match[1]) {
			return false, fmt.Errorf("the table %s, which has no column %s, %w", name, match[1], errForeignTable)
		}
	}
	return true, nil
}

// mustBeEmpty is for a table that exists without a version. An empty one is left
// from a creation that was cut short; we write no row before the version.
func mustBeEmpty(db Session, table string) error {
	var hasRows bool
	err := db.QueryRow("SELECT EXISTS (SELECT 1 FROM " + table + ")").Scan(&hasRows)
	if hasRows {
		return fmt.Errorf("the table %s%s %w", db.prefix, table, errForeignTable)
	}
	return err
}

func (s *Schema) create(db Session) error {
	for _, table := range append([]string{versionTable}, s.Tables...) {
		if err := define(db, "CREATE TABLE IF NOT EXISTS "+table); err != nil {
			return err
		}
	}
	for _, index := range s.Indexes {
		if err := define(db, "CREATE INDEX {if absent} "+index); err != nil {
			return err
		}
	}
	err := db.Insert("request_guard_schema", "name, version", Args{s.Name, s.Version}, db.Dialect.Lock("name"))
	if err == nil {
		const raise = "UPDATE request_guard_schema SET version = ? WHERE name = ? AND version < ?"
		_, err = db.Exec(raise, s.Version, s.Name, s.Version)
	}
	if isLockConflict(err) {
		return nil // another node is writing the same row
	}
	return err
}

// define runs a CREATE statement. It tries twice, because the first try fails if
// another node creates the same thing at the same moment.
func define(db Session, statement string) error {
	statement = db.Dialect.types.Replace(statement)
	_, err := db.Exec(statement)
	if err != nil {
		_, err = db.Exec(statement)
	}
	if isMySQLError(err, mysqlDuplicateName) {
		return nil
	}
	return err
}
