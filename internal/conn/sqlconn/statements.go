package sqlconn

import (
	"context"
	"database/sql/driver"
	"errors"
	"slices"
	"strings"
)

// maxStatements is how many prepared statements a connection keeps.
const maxStatements = 256

// keptVerbs start the statements that are kept. A PRAGMA may take effect as it is prepared.
var keptVerbs = []string{"SELECT", "INSERT", "UPDATE", "DELETE", "BEGIN", "COMMIT"}

// keepingConnector makes connections to SQLite that keep their prepared statements.
// The driver would parse each anew, which often takes longer than running it.
type keepingConnector struct{ driver.Connector }

// sqliteConn and sqliteStatement are what the driver's connections and statements can do.
type sqliteConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.Pinger
	driver.SessionResetter
	driver.Validator
}

type sqliteStatement interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

// Connect implements driver.Connector.
func (c keepingConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &keepingConn{sqliteConn: conn.(sqliteConn), idle: make(map[string]*keptStatement)}, nil
}

// keepingConn has no Exec or Query, so database/sql prepares each statement, and closes it afterwards.
type keepingConn struct {
	sqliteConn
	// idle has the statements that are not in use, by their text.
	idle map[string]*keptStatement
}

// PrepareContext implements driver.ConnPrepareContext.
func (c *keepingConn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	if statement, ok := c.idle[query]; ok {
		delete(c.idle, query)
		return statement, nil
	}
	statement, err := c.sqliteConn.PrepareContext(ctx, query)
	verb, _, _ := strings.Cut(query, " ")
	if err != nil || !slices.Contains(keptVerbs, verb) {
		return statement, err
	}
	return &keptStatement{sqliteStatement: statement.(sqliteStatement), conn: c, query: query}, nil
}

// Close implements driver.Conn.
func (c *keepingConn) Close() error { return errors.Join(c.closeIdle(), c.sqliteConn.Close()) }

func (c *keepingConn) closeIdle() (err error) {
	for _, statement := range c.idle {
		err = errors.Join(err, statement.sqliteStatement.Close())
	}
	clear(c.idle)
	return err
}

type keptStatement struct {
	sqliteStatement
	conn  *keepingConn
	query string
}

// Close gives the statement back to its connection.
func (s *keptStatement) Close() (err error) {
	if s.conn.idle[s.query] != nil {
		return s.sqliteStatement.Close()
	}
	if len(s.conn.idle) == maxStatements {
		err = s.conn.closeIdle() // those in steady use are soon back
	}
	s.conn.idle[s.query] = s
	return err
}
