package culpritgrpc

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/culprit-go/culprit/hedge"
)

// StreamClientInterceptor passes the marker of a hedge on to the server. Streams themselves are not hedged.
func StreamClientInterceptor() grpc.StreamClientInterceptor {
	return func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		return open(marked(ctx), desc, cc, method, opts...)
	}
}

// UnaryServerInterceptor gives a call that is marked as a hedge a context for which [hedge.IsHedge] is true. The gRPC
// and HTTP calls that the handler makes with that context are not hedged, and carry the marker on.
func UnaryServerInterceptor() grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		if cameMarked(ctx) {
			ctx = hedge.Mark(ctx)
		}
		return handle(ctx, req)
	}
}

// StreamServerInterceptor is [UnaryServerInterceptor] for streams.
func StreamServerInterceptor() grpc.StreamServerInterceptor {
	return func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		if ctx := stream.Context(); cameMarked(ctx) {
			stream = markedStream{stream, hedge.Mark(ctx)}
		}
		return handle(server, stream)
	}
}

type markedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s markedStream) Context() context.Context { return s.ctx }

func cameMarked(ctx context.Context) bool {
	return len(metadata.ValueFromIncomingContext(ctx, hedge.Header)) > 0
}

func marked(ctx context.Context) context.Context {
	if !hedge.IsHedge(ctx) {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, hedge.Header, "1")
}
