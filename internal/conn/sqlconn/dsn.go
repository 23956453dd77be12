package sqlconn

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"modernc.org/sqlite" // pure Go, since xcaddy builds without cgo
)

const unusableDSN = "the %s DSN is not usable: write %s, with special characters percent-encoded"

// The settings of SQLite's connections. None creates a file, and the writer syncs
// each commit to the disk.
const (
	sqliteCommon = "mode=rw&_pragma=busy_timeout(2000)"
	sqliteReader = sqliteCommon + "&_pragma=query_only(1)"
	sqliteAnchor = sqliteCommon + "&_pragma=synchronous(FULL)"
	sqliteWriter = sqliteAnchor + "&_pragma=cache_size(-32768)&_pragma=temp_store(MEMORY)" +
		"&_pragma=journal_size_limit(67108864)&_pragma=wal_autocheckpoint(4000)"
)

// source is a parsed DSN.
type source struct {
	dialect *Dialect
	path    string // of a SQLite file
	// location is the same for DSNs that name the same tables.
	location string
	open     func() (writer, reader *sql.DB)
}

// parseDSN keeps the DSN out of its errors, since it may hold a password.
func parseDSN(dsn string) (source, error) {
	dsn = strings.TrimSpace(dsn)
	scheme, rest, _ := strings.Cut(dsn, ":")
	switch strings.ToLower(scheme) {
	case "sqlite":
		return sqliteSource(strings.TrimPrefix(rest, "//"))
	case "postgres", "postgresql":
		return postgresSource("postgres:" + rest)
	case "mysql", "mariadb":
		return mysqlSource(dsn)
	}
	return source{}, errors.New("the SQL DSN must start with sqlite:, postgres:// or mysql://")
}

func sqliteSource(path string) (source, error) {
	if path == "" || strings.Contains(path, "?") || path == ":memory:" {
		return source{}, errors.New("a SQLite DSN is the path of a file and nothing else, " +
			"as in sqlite:/var/lib/caddy/guard.db")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return source{}, err
	}
	return source{dialect: SQLite, path: path, location: path, open: func() (writer, reader *sql.DB) {
		return openSQLite(path, sqliteWriter, 1), openSQLite(path, sqliteReader, 4)
	}}, nil
}

func openSQLite(path, settings string, connections int) *sql.DB {
	file := url.URL{Scheme: "file", OmitHost: true, Path: filepath.ToSlash(path), RawQuery: settings}
	connector, _ := sqlite.NewConnector(file.String()) // fails only for malformed settings
	return limited(sql.OpenDB(keepingConnector{connector}), connections)
}

func serverSource(dialect *Dialect, location string, connector driver.Connector) source {
	return source{dialect: dialect, location: location, open: func() (writer, reader *sql.DB) {
		db := limited(sql.OpenDB(connector), serverConnections)
		db.SetConnMaxIdleTime(time.Minute)
		return db, db
	}}
}

func limited(db *sql.DB, connections int) *sql.DB {
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return db
}

// plainName removes what differs between the spellings of a parameter, such as
// ssl-mode, ssl_mode and sslMode.
func plainName(name string) string {
	return strings.ToLower(strings.NewReplacer("-", "", "_", "").Replace(name))
}

// isAmong reports whether name is one of the words, in any spelling.
func isAmong(name, words string) bool {
	return slices.Contains(strings.Fields(plainName(words)), plainName(name))
}

// otherClientsParameters tune the pools and drivers of other languages: Prisma, JDBC,
// Rails, libpq and others. Providers put them into their DSNs, and they mean nothing here.
const otherClientsParameters = `pgbouncer supa connection_limit pool_timeout socket_timeout statement_cache_size
	connect_timeout pool pool_max_conns pool_min_conns pool_min_idle_conns pool_max_conn_lifetime
	pool_max_conn_idle_time pool_max_conn_lifetime_jitter pool_health_check_period reconnect autoReconnect
	encoding useUnicode characterEncoding serverTimezone allowPublicKeyRetrieval prepareThreshold
	prepared_statements uselibpqcompat keepalives keepalives_idle keepalives_interval keepalives_count
	fallback_application_name binary_parameters`

var printableName = regexp.MustCompile(`^[\w.-]+$`)

// unknownParameter is the error for a parameter that the server would refuse at each connection.
func unknownParameter(database, name, hint string) error {
	if !printableName.MatchString(name) { // it may be part of a password that was not encoded
		return fmt.Errorf(unusableDSN, database, "its parameters as ?name=value&name=value")
	}
	return fmt.Errorf("the %s DSN has the unknown parameter %s; remove it, or %s", database, name, hint)
}
