// Package grpc tests unmodified gRPC over ibnet. It is a module of its own, so
// that ibex does not require gRPC.
package grpc
