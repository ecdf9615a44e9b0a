package link

// FramesOnly returns c without its [Mover], for a peer that must get no key.
func FramesOnly(c Conn) Conn {
	if _, moves := c.(Mover); moves {
		return struct{ Conn }{c}
	}
	return c
}
