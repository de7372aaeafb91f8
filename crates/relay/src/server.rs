//! One launch of the server: its pipes, its stderr, and how it ended.

use crate::Options;
use crate::client::{Line, write_line};
use bytes::Bytes;
use mesh_mcp::Lines;
use mesh_process::{Child, Exit, Launch, Stream, Tail};
use mesh_supervisor::life::Generation;
use std::{sync::Arc, time::Duration};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;

const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a server that has closed its stdout is given to exit by itself.
const EXIT_GRACE: Duration = Duration::from_secs(1);

pub(crate) enum Report {
    Line(Bytes),
    /// Comes after its last line.
    Exited(Exit, Option<String>),
    Gone,
}

struct Reporter(Generation, mpsc::Sender<(Generation, Report)>);

impl Reporter {
    async fn report(&self, report: Report) {
        // Nobody listens only when the relay is ending.
        let _ = self.1.send((self.0, report)).await;
    }
}

pub(crate) struct Server {
    pub(crate) process: Arc<Child>,
    /// Dropping it closes the server's stdin, after what is queued. The client's lines bound themselves.
    pub(crate) stdin: Option<mpsc::UnboundedSender<Line>>,
}

pub(crate) fn launch_of(options: &Options) -> Result<Launch, String> {
    let mut launch = Launch::new(options.program.clone());
    (launch.args, launch.stop_timeout) = (options.args.clone(), STOP_TIMEOUT);
    (launch.stdin, launch.stdout, launch.stderr) = (Stream::Pipe, Stream::Pipe, Stream::Pipe);
    if let Some(file) = &options.env_file {
        launch
            .env
            .extend(mesh_config::read_env_file(file)?.into_iter().map(|(name, value)| (name.into(), value.into())));
    }
    Ok(launch)
}

impl Server {
    pub(crate) async fn start(
        options: &Options,
        id: Generation,
        reports: mpsc::Sender<(Generation, Report)>,
    ) -> Result<Self, String> {
        let mut process = launch_of(options)?.spawn().await.map_err(|error| error.to_string())?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            return Err("the server has no pipes".to_owned());
        };
        let (sender, mut lines) = mpsc::unbounded_channel::<Line>();
        tokio::spawn(async move {
            let mut stdin = BufWriter::new(stdin);
            while let Some(line) = lines.recv().await {
                if write_line(&mut stdin, &line.bytes, lines.is_empty()).await.is_err() {
                    return;
                }
            }
        });
        let process = Arc::new(process);
        let child = process.clone();
        tokio::spawn(async move {
            let to = Reporter(id, reports);
            let ((), tail) = tokio::join!(relay_stdout(&child, stdout, &to), relay_stderr(&child, stderr));
            to.report(Report::Exited(child.wait().await, tail.last_words())).await;
            child.gone().await;
            to.report(Report::Gone).await;
        });
        Ok(Self { process, stdin: Some(sender) })
    }

    pub(crate) fn send(&self, line: impl Into<Line>) {
        // A server that no longer reads is about to be reported, and what it was asked is answered then.
        let _ = self.stdin.as_ref().map(|stdin| stdin.send(line.into()));
    }
}

/// Appends the next bytes. False at the end: of the pipe, or of the process, whose descendants may keep it open.
async fn read(child: &Child, pipe: &mut pipe::Receiver, buffer: &mut bytes::BytesMut) -> bool {
    tokio::select! {
        biased;
        _ = child.wait() => {
            buffer.extend_from_slice(&mesh_process::unread(pipe));
            false
        }
        read = pipe.read_buf(buffer) => matches!(read, Ok(1..)),
    }
}

async fn relay_stdout(child: &Child, mut stdout: pipe::Receiver, to: &Reporter) {
    let (mut lines, mut open) = (Lines::new(crate::MAX_MESSAGE), true);
    loop {
        match lines.next_line() {
            Ok(Some(line)) => to.report(Report::Line(line)).await,
            Ok(None) if open => open = read(child, &mut stdout, lines.space()).await,
            Ok(None) => break,
            Err(_) => {
                tracing::error!(target: "mesh", "the server wrote a line of over 256 MiB; ending it");
                return child.terminate();
            }
        }
    }
    let rest = lines.rest();
    if !rest.is_empty() {
        to.report(Report::Line(rest)).await;
    }
    if tokio::time::timeout(EXIT_GRACE, child.wait()).await.is_err() {
        child.stop();
    }
}

async fn relay_stderr(child: &Child, mut stderr: pipe::Receiver) -> Tail {
    let (mut tail, mut ours, mut open) = (Tail::default(), tokio::io::stderr(), true);
    while open {
        let mut chunk = bytes::BytesMut::with_capacity(16 * 1024);
        open = read(child, &mut stderr, &mut chunk).await;
        tail.push(&chunk);
        // A client that has closed our stderr does not want it.
        let _ = ours.write_all(&chunk).await;
    }
    let _ = ours.flush().await;
    tail
}
