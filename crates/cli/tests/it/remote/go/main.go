// A server on the official Go SDK. Its arguments are a mode and a port.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

type terms struct {
	A int `json:"a"`
	B int `json:"b"`
}

type sum struct {
	Sum int `json:"sum"`
}

type entry struct {
	ID int `json:"id"`
}

func add(ctx context.Context, request *mcp.CallToolRequest, in terms) (*mcp.CallToolResult, sum, error) {
	if token := request.Params.GetProgressToken(); token != nil {
		_ = request.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Progress: 1, Total: 2})
	}
	return nil, sum{in.A + in.B}, nil
}

func note(_ context.Context, _ *mcp.CallToolRequest, in entry) (*mcp.CallToolResult, entry, error) {
	notes, err := os.OpenFile("notes", os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, in, err
	}
	defer notes.Close()

	_, err = fmt.Fprintln(notes, in.ID)
	time.Sleep(5 * time.Millisecond)
	return nil, in, err
}

func greeting(_ context.Context, request *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
	return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{URI: request.Params.URI, Text: "hello"}}}, nil
}

func main() {
	mode, port := os.Args[1], os.Args[2]
	server := mcp.NewServer(&mcp.Implementation{Name: "go", Version: "1.0.0"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "add"}, add)
	mcp.AddTool(server, &mcp.Tool{Name: "note"}, note)
	server.AddResource(&mcp.Resource{Name: "greeting", URI: "memo://greeting"}, greeting)

	get := func(*http.Request) *mcp.Server { return server }
	options := &mcp.StreamableHTTPOptions{JSONResponse: mode == "json", Stateless: mode == "sessionless"}
	var handler http.Handler = mcp.NewStreamableHTTPHandler(get, options)
	if mode == "sse" {
		handler = mcp.NewSSEHandler(get, nil)
	}
	log.Fatal(http.ListenAndServe("127.0.0.1:"+port, handler))
}
