package link

// FramesOnly returns c without its [Mover], for a peer that must get no key.
func FramesOnly(c Conn) Conn {
	if carrier, ok := c.(Carrier); ok {
		return struct {
			Conn
			Carrier
		}{c, carrier}
	}
	return struct{ Conn }{c}
}
