// A bundle that fills the mailer seat by delivering to a maildir ($MAILDIR, default ./Maildir).
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log"
	"mime"
	"net/mail"
	"os"
	"path/filepath"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

type letter struct {
	To      string `json:"to" jsonschema:"the recipient's address"`
	Subject string `json:"subject"`
	Body    string `json:"body,omitempty"`
}

type receipt struct {
	ID string `json:"id"`
	To string `json:"to"`
}

// deliver writes under tmp and renames into new, so that no reader sees half a message.
func deliver(maildir string, l letter) (receipt, error) {
	to, err := mail.ParseAddress(l.To)
	if err != nil {
		return receipt{}, fmt.Errorf("%q is not a mail address", l.To)
	}
	for _, folder := range []string{"tmp", "new", "cur"} {
		if err := os.MkdirAll(filepath.Join(maildir, folder), 0o700); err != nil {
			return receipt{}, err
		}
	}
	now := time.Now()
	id := fmt.Sprintf("%d.%s", now.Unix(), rand.Text())
	message := fmt.Sprintf("To: %s\nDate: %s\nSubject: %s\nContent-Type: text/plain; charset=utf-8\n\n%s\n",
		to, now.Format(time.RFC1123Z), mime.QEncoding.Encode("utf-8", l.Subject), l.Body)
	draft := filepath.Join(maildir, "tmp", id)
	if err := os.WriteFile(draft, []byte(message), 0o600); err != nil {
		return receipt{}, err
	}
	return receipt{ID: id, To: to.Address}, os.Rename(draft, filepath.Join(maildir, "new", id))
}

// mesh is the stdio transport. It keeps its connection, since a session sends only MCP's own methods.
type mesh struct{ connection mcp.Connection }

func (m *mesh) Connect(ctx context.Context) (_ mcp.Connection, err error) {
	m.connection, err = (&mcp.StdioTransport{}).Connect(ctx)
	return m.connection, err
}

// publish puts an event on the mesh. As a notification it works in every MCP revision.
func (m *mesh) publish(ctx context.Context, event string, data any) error {
	params, err := json.Marshal(map[string]any{"event": event, "data": data})
	if err != nil {
		return err
	}
	return m.connection.Write(ctx, &jsonrpc.Request{Method: "mesh/publish", Params: params})
}

func main() {
	maildir := cmp.Or(os.Getenv("MAILDIR"), "Maildir")
	node := &mesh{}
	server := mcp.NewServer(&mcp.Implementation{Name: "maildir", Version: "0.1.0"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "mailer.send", Description: "Deliver a message to the maildir."},
		func(ctx context.Context, _ *mcp.CallToolRequest, l letter) (*mcp.CallToolResult, receipt, error) {
			sent, err := deliver(maildir, l)
			if err != nil {
				return nil, receipt{}, err
			}
			return nil, sent, node.publish(ctx, "mail.sent", sent)
		})
	if err := server.Run(context.Background(), node); err != nil {
		log.Fatal(err)
	}
}
