package memstore

// Capacity returns the memory cap.
func (s *Store) Capacity() int64 { return s.memory.Capacity() }
