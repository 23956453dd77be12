package sqlconn

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"sync"

	"golang.org/x/sync/semaphore"
)

// wholeGate is the weight that keeps every other user of the pools out.
const wholeGate = math.MaxInt32

// pools are the open connections of a Conn.
type pools struct {
	source   source
	fileLost func(path string, err error)

	// gate is held with a weight of one by each user, and whole to replace or close the pools.
	gate *semaphore.Weighted
	// SQLite has one writer and several readers. On a server these are the same pool.
	writer, reader *sql.DB
	// file is the open SQLite file, once it has been used.
	file   *watchedFile
	closed bool

	// creating lets one caller at a time create the file or tables.
	creating *semaphore.Weighted
	// ready holds each *Schema whose tables are known to exist.
	ready sync.Map
}

func newPools(source source, fileLost func(string, error)) *pools {
	p := &pools{
		source:   source,
		fileLost: fileLost,
		gate:     semaphore.NewWeighted(wholeGate),
		creating: semaphore.NewWeighted(1),
	}
	p.writer, p.reader = source.open()
	return p
}

func (p *pools) isReady(schema *Schema) bool {
	_, ready := p.ready.Load(schema)
	return ready
}

// exclusively runs a function while nobody else uses the pools.
func (p *pools) exclusively(do func()) {
	_ = p.gate.Acquire(context.Background(), wholeGate) // fails only when its context ends
	defer p.gate.Release(wholeGate)
	do()
}

// Close writes back a SQLite file that was lost since the last check, and closes all connections.
func (p *pools) Close() (err error) {
	p.exclusively(func() {
		p.closed = true
		if p.file != nil && p.file.lost() {
			p.restoreFile()
		}
		err = p.closeConnections()
	})
	return err
}

func (p *pools) closeConnections() error {
	err := errors.Join(p.reader.Close(), p.writer.Close())
	if p.file != nil {
		err = errors.Join(err, p.file.anchor.Close())
		p.file = nil
	}
	return err
}
