//! `mesh-tools audit`

use super::{Outcome, verdict};
use crate::mesh::Mesh;
use crate::output;
use anyhow::Context;
use futures_util::StreamExt;
use mesh_protocol::audit::{self, AuditRecord};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only the records of this much time, such as 1h
    #[arg(long, value_name = "TIME", value_parser = mesh_config::parse_duration)]
    since: Option<Duration>,
    /// Only this caller's
    #[arg(id = "of_caller", long = "caller", value_name = "NAME")]
    caller: Option<String>,
    /// Only this module's
    #[arg(long, value_name = "NAME")]
    module: Option<String>,
    /// Only what failed or was refused
    #[arg(long)]
    failed: bool,
    /// Go on with new records as they come
    #[arg(long, short)]
    follow: bool,
    /// Read this file, such as a rotated one [default: the configuration's stream, or else its file]
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    mesh: Mesh,
}

pub(super) async fn run(args: Args) -> Outcome {
    let earliest = args.since.and_then(|since| SystemTime::now().checked_sub(since));
    let printer = Printer { args: &args, earliest };
    if let Some(path) = &args.file {
        return printer.read_file(path).await;
    }

    let config = args.mesh.settings.load()?;
    match config.audit.as_ref().map(|audit| (&audit.stream, &audit.file)) {
        Some((None, Some(path))) => printer.read_file(path).await,
        None if !config.files.is_empty() && !config.modules.is_empty() => {
            Err(crate::usage("the configuration has no audit log: give [audit] a `file` or a `stream`"))
        }
        _ => printer.read_stream().await,
    }
}

struct Printer<'a> {
    args: &'a Args,
    earliest: Option<SystemTime>,
}

impl Printer<'_> {
    async fn read_stream(&self) -> Outcome {
        let client = self.args.mesh.settings.connect().await?;
        let (count, lines) = client.audit_records(self.args.since).await?;

        let mut lines = lines.take(if self.args.follow { usize::MAX } else { count });
        while let Some(line) = lines.next().await.transpose()? {
            self.show(&line)?;
        }
        verdict(true)
    }

    async fn read_file(&self, path: &Path) -> Outcome {
        let open = || File::open(path).map(BufReader::new).with_context(|| format!("cannot read {}", path.display()));
        let mut reader = open()?;
        let mut line = Vec::new();
        let mut was_replaced = false;

        loop {
            // The last line may be half written, and is then continued in the next round.
            while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                self.show(&std::mem::take(&mut line))?;
            }
            if !self.args.follow {
                self.show(&line)?;
                return verdict(true);
            }

            // After a rotation the node writes to the old file until it has opened the new, so that is read once more.
            if was_replaced {
                reader = open()?;
                line.clear();
            }
            tokio::time::sleep(POLL).await;

            let own = reader.get_ref().metadata()?;
            was_replaced = fs::metadata(path).is_ok_and(|named| named.ino() != own.ino() && named.len() > 0);
            if own.len() < reader.stream_position()? {
                reader.rewind()?;
                line.clear();
            }
        }
    }

    fn show(&self, line: &[u8]) -> anyhow::Result<()> {
        let line = String::from_utf8_lossy(line);
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            return Ok(());
        }

        let Some(record) = serde_json::from_str::<AuditRecord>(line).ok().filter(|record| record.format > 0) else {
            tracing::warn!(target: "mesh", "skipped a line that is no audit record: {}", output::plain(&format!("{line:.80}")));
            return Ok(());
        };
        if !self.wants(&record) {
            return Ok(());
        }
        if self.args.mesh.json {
            return Ok(output::print(mesh_mcp::json::printable_ascii(line))?);
        }
        Ok(output::print(output::plain(&describe(&record)))?)
    }

    fn wants(&self, record: &AuditRecord<'_>) -> bool {
        let Args { caller, module, failed, mesh, .. } = self.args;
        let fits = |wanted: &Option<String>, value: Option<&str>| wanted.is_none() || wanted.as_deref() == value;
        let is_too_old = |earliest| humantime::parse_rfc3339(&record.time).is_ok_and(|time| time < earliest);

        fits(caller, Some(&record.caller))
            && fits(module, record.module.as_deref())
            && fits(&mesh.settings.node, Some(&record.node))
            && (!failed || record.outcome != audit::OK)
            && !self.earliest.is_some_and(is_too_old)
    }
}

fn describe(record: &AuditRecord<'_>) -> String {
    let AuditRecord { time, node, caller, outcome, duration_ms, method, .. } = record;
    let module = record.module.as_deref().unwrap_or_default();

    // A caller chooses the name that it calls, and must not be able to make it look like further columns.
    let is_plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_graphic());
    let tool = record.tool.as_deref().map(|name| if is_plain(name) { name.to_owned() } else { format!("{name:?}") });
    let what = match tool {
        Some(tool) if method == "tools/call" && !module.is_empty() => format!("{module}.{tool}"),
        tool => [module, method, &tool.unwrap_or_default()].join(" ").trim().to_owned(),
    };

    let via = record.via.as_ref().map(|via| format!("  via {via}")).unwrap_or_default();
    let arguments = record.arguments.as_ref().map(|arguments| format!("  {arguments}")).unwrap_or_default();
    format!("{time}  {node}  {caller:<10}  {outcome:<12}  {duration_ms:>7.1} ms  {what}{via}{arguments}")
}
