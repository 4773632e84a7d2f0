package proxy

import "sync"

// The buffers through which bytes pass are pooled. A reply holds its buffer for as long as it lasts, and a stream of
// events may last for days, so only a bounded number of replies get a large one.
const (
	smallBuffer = 16 << 10
	largeBuffer = 128 << 10
	// relayBuffer is for connections that are relayed, which hold one only while bytes are on their way.
	relayBuffer = 32 << 10
)

var (
	smallBuffers = sync.Pool{New: func() any { return new([smallBuffer]byte) }}
	largeBuffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}
	relayBuffers = sync.Pool{New: func() any { return new([relayBuffer]byte) }}
)

// replyBuffers lends ReverseProxy the buffer for one reply.
type replyBuffers struct{ *exchange }

func (b replyBuffers) Get() []byte {
	mayBeLong := b.reply.ContentLength < 0 || b.reply.ContentLength > smallBuffer
	if mayBeLong && b.port.opts.Budget.largeBuffers.take() {
		return largeBuffers.Get().(*[largeBuffer]byte)[:]
	}
	return smallBuffers.Get().(*[smallBuffer]byte)[:]
}

func (b replyBuffers) Put(buffer []byte) {
	if len(buffer) == smallBuffer {
		smallBuffers.Put((*[smallBuffer]byte)(buffer))
		return
	}
	largeBuffers.Put((*[largeBuffer]byte)(buffer))
	b.port.opts.Budget.largeBuffers.give()
}
