package telemetry

import "go.uber.org/zap"

// FileLost reports a file that was deleted or replaced while it was open. err is nil if it is in order again.
func (r Reporter) FileLost(path string, err error) {
	r.Metrics.FilesLost.Inc()
	const message = "a database file was deleted or replaced while it was open, and "
	if err != nil {
		r.Log.Error(message+"cannot be written back; a restart would lose what it holds",
			zap.String("path", path), zap.Error(err))
		return
	}
	r.Log.Error(message+"is in order again; stop Caddy before you remove or move its files", zap.String("path", path))
}
