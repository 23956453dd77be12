package sqlconn

import (
	"errors"
	"slices"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
)

// ErrLocked marks a write that had no effect, because another transaction held one of its rows.
var ErrLocked = errors.New("another transaction holds the row")

var errReadOnly = errors.New("the database server is read-only")

// The servers' error codes.
const (
	postgresLockTimeout        = "55P03"
	postgresDeadlock           = "40P01"
	postgresSerialization      = "40001"
	postgresReadOnly           = "25006"
	postgresTooManyConnections = "53300"

	mysqlTooManyConnections     = 1040
	mysqlTooManyUserConnections = 1203
	mysqlUserLimitReached       = 1226
	mysqlDuplicateName          = 1061
	mysqlLockTimeout            = 1205
	mysqlDeadlock               = 1213
	mysqlOptionPrevents         = 1290
	mysqlReadOnlyTransaction    = 1792
	mysqlReadOnlyMode           = 1836
)

func isLockConflict(err error) bool {
	return isPostgresError(err, postgresLockTimeout, postgresDeadlock, postgresSerialization) ||
		isMySQLError(err, mysqlLockTimeout, mysqlDeadlock)
}

func isReadOnly(err error) bool {
	return errors.Is(err, errReadOnly) || isPostgresError(err, postgresReadOnly) ||
		isMySQLError(err, mysqlOptionPrevents, mysqlReadOnlyTransaction, mysqlReadOnlyMode)
}

func isTooManyConnections(err error) bool {
	return isPostgresError(err, postgresTooManyConnections) ||
		isMySQLError(err, mysqlTooManyConnections, mysqlTooManyUserConnections, mysqlUserLimitReached)
}

func isPostgresError(err error, codes ...string) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains(codes, refusal.Code)
}

func isMySQLError(err error, numbers ...uint16) bool {
	refusal, ok := errors.AsType[*mysql.MySQLError](err)
	return ok && slices.Contains(numbers, refusal.Number)
}
