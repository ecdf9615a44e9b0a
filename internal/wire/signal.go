package wire

// SignalKind says what a control message means.
type SignalKind uint8

// The kinds of signal.
const (
	Ready  SignalKind = iota + 1 // the sender's link delivers frames now
	Close                        // the sender has sent its last frame; Frames and Messages are set
	Ack                          // the sender has seen every frame that a Close announced
	Broken                       // the sender has cut the connection; Fault says why
	Abort                        // the session is aborted; Fault says by whom and why
)

// Signal is a message on the control channel.
type Signal struct {
	Kind SignalKind
	// Frames counts what the sender has sent, and Messages what it has received.
	Frames, Messages uint64
	Fault            Fault
}

// MaxSignalText is how many bytes of a Fault's text a Signal carries.
const MaxSignalText = 2048

// Marshal encodes s.
func (s Signal) Marshal() []byte {
	b := le.AppendUint64([]byte{byte(s.Kind)}, s.Frames)
	return s.Fault.Append(le.AppendUint64(b, s.Messages), MaxSignalText)
}

// ParseSignal undoes [Signal.Marshal].
func ParseSignal(b []byte) (Signal, error) {
	if len(b) < 17 || SignalKind(b[0]) < Ready || SignalKind(b[0]) > Abort {
		return Signal{}, ErrMalformed
	}
	fault, err := ParseFault(b[17:])
	return Signal{SignalKind(b[0]), le.Uint64(b[1:]), le.Uint64(b[9:]), fault}, err
}
