//! From a bundle's bytes to a caller's reply, and from a caller's bytes to a bundle's line.
#![no_main]

use mesh_mcp::{Arguments, Lines, Message, Outbox, RpcError, Shape, TooLong, batch, read_result};
use serde_json::value::RawValue;
use std::{collections::BTreeMap, io::IoSlice};

fn is_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

fn object(text: &str) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(text).ok()
}

fn lines_do_not_depend_on_the_reads(stream: &[u8], step: usize, limit: usize) {
    let (mut lines, mut got) = (Lines::new(limit), Vec::new());
    let read = stream.chunks(step).try_for_each(|chunk| {
        lines.space().extend_from_slice(chunk);
        while let Some(line) = lines.next_line()? {
            got.push(line);
        }
        Ok::<_, TooLong>(())
    });
    got.extend(read.is_ok().then(|| lines.rest()));
    let all = || stream.split(|byte| *byte == b'\n');
    assert_eq!(got, all().take_while(|line| line.len() <= limit).collect::<Vec<_>>());
    assert_eq!(read.is_err(), all().any(|line| line.len() > limit));
}

fn every_part_of_a_message_is_json(line: &str) {
    let parsed = Message::parse(line);
    if let Some(members) = object(line) {
        let method = members.get("method").map(|method| method.get()).filter(|method| *method != "null");
        let named = method.is_some_and(|method| serde_json::from_str::<String>(method).is_ok());
        assert_eq!(matches!(parsed, Some(Message::Request { .. })), named);
        assert!(method.is_none() || !matches!(parsed, Some(Message::Reply { .. })));
    }
    for message in parsed.into_iter().chain(batch(line).into_iter().flatten()) {
        assert!(is_json(line));
        match message {
            Message::Request { id, params, .. } => assert!(id.into_iter().chain(params).all(is_json)),
            Message::Reply { id, outcome: Err(error) } => {
                assert!(is_json(id) && is_json(error));
                RpcError::read(error);
            }
            Message::Reply { id, outcome: Ok(result) } => {
                assert!(is_json(id));
                assert_eq!(read_result(result, Shape::Whole).unwrap().json, result);
                let failed = object(result).is_some_and(|all| all.get("isError").is_some_and(|is| is.get() == "true"));
                for shape in [Shape::Text, Shape::Structured] {
                    assert!(read_result(result, shape).map_or(true, |body| !failed && is_json(&body.json)));
                }
            }
        }
    }
}

fn arguments_stay_one_object_on_one_line(body: &[u8]) {
    let text = str::from_utf8(body).ok().map(|text| if text.trim_ascii().is_empty() { "{}" } else { text });
    let text = text.filter(|text| is_json(text) && text.trim_start().starts_with('{'));
    let arguments = Arguments::new(body.to_vec().into());
    assert_eq!(arguments.is_ok(), text.is_some());
    let (Ok(arguments), Some(text)) = (arguments, text) else { return };
    let (mut outbox, mut slices) = (Outbox::default(), [IoSlice::new(&[]); 8]);
    outbox.call(7, "\"tool\"", &arguments, "");
    let count = outbox.slices(&mut slices);
    let line = String::from_utf8(slices[..count].iter().flat_map(|slice| slice.to_vec()).collect()).unwrap();
    assert_eq!(line.find(['\n', '\r']), Some(line.len() - 1));
    let params = object(object(&line).unwrap()["params"].get()).unwrap();
    assert_eq!((params.len(), params["arguments"].get()), (2, &*text.trim().replace(['\n', '\r'], " ")));
}

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let choice = stream.iter().map(|byte| usize::from(*byte)).sum::<usize>();
    lines_do_not_depend_on_the_reads(stream, 1 + choice % 67, choice % 257);
    String::from_utf8_lossy(stream).split('\n').for_each(every_part_of_a_message_is_json);
    arguments_stay_one_object_on_one_line(stream);
});
