package telemetry

import (
	"errors"

	"go.uber.org/zap"

	"github.com/caddyrequestguard/caddy-requestguard/limiter/memstore"
)

// BudgetsFile reports a problem with the file in which the local store saves
// budgets, or with nil that it is over. The store's health is not touched, since
// it goes on deciding from memory.
func (m *Metrics) BudgetsFile(log *zap.Logger, err error) {
	switch {
	case err == nil:
		log.Info("budgets are saved again")
	case errors.Is(err, memstore.ErrFileLost):
		m.FilesLost.Inc()
		log.Error("the file of budgets is lost, and is written anew from memory", zap.Error(err))
	case errors.Is(err, memstore.ErrFileDamaged):
		m.budgetsFileErrors.Inc()
		log.Warn("only the readable part of the file of budgets was restored", zap.Error(err))
	default:
		m.budgetsFileErrors.Inc()
		log.Error("limits still apply, but budgets may not outlive a restart; "+
			"to do without their file, write type local { persist off }", zap.Error(err))
	}
}
