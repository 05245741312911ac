//! Turns notes into the slices of Chrome's trace event format. Each event starts with a comma and a line break, so
//! it can follow any other.

use std::collections::HashMap;
use std::fmt::{self, Display, Write as _};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use super::note::{Contents, Gap, Note, Step};
use crate::base::id::NodeId;
use crate::wire::control::Holder;

/// The slices that may be unfinished at once.
const MOST_OPEN: usize = 1 << 18;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Queued,
    Sent,
    Answered,
    Received,
    Handled,
    Reply,
}

impl Stage {
    fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Sent => "sent",
            Self::Answered => "answered",
            Self::Received => "received",
            Self::Handled => "handled",
            Self::Reply => "reply",
        }
    }
}

/// Stages that follow one another. A reply may begin at any time after its request has come.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Strand {
    Asking,
    Serving,
    Replying,
}

/// A strand, the peer, the stream and the timestamp.
type Name = (Strand, NodeId, (i32, i32, u32), i32);

struct Slice {
    id: u64,
    stage: Stage,
    /// The note that has begun its strand.
    first: Note,
    contents: Contents,
}

/// A text as a JSON string.
struct Quoted<'a>(&'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for character in self.0.chars() {
            match character {
                '"' | '\\' => write!(f, "\\{character}"),
                _ if character.is_control() => write!(f, "\\u{:04x}", u32::from(character)),
                _ => f.write_char(character),
            }?;
        }
        f.write_char('"')
    }
}

/// A time in microseconds, to a tenth, since viewers read it as a double, which keeps no more of today's date.
struct Microseconds(Duration);

impl Display for Microseconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0.as_micros() as u64, self.0.subsec_nanos() / 100 % 10)
    }
}

pub(super) struct Timeline {
    me: Holder,
    /// The node's id, since pids repeat between hosts. A replacement gets a row of its own.
    row: u32,
    open: HashMap<Name, Slice>,
    slices: u64,
    /// The notes that have been left out.
    pub dropped: u64,
    /// The events so far.
    pub text: String,
}

impl Timeline {
    pub fn new(me: Holder, description: &str) -> Self {
        let row = me.id.number() as u32 + (me.incarnation.wrapping_sub(1) % 200) * 10_000_000;
        let name = Quoted(description);
        let text = format!(
            ",\n{{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":{row},\"args\":{{\"name\":{name}}}}}"
        );
        Self { me, row, open: HashMap::new(), slices: 0, dropped: 0, text }
    }

    fn put(&mut self, text: fmt::Arguments<'_>) {
        self.text.write_fmt(text).expect("a string has room");
    }

    /// Leaves the event's object open.
    fn start_event(&mut self, phase: char, name: [&str; 2], id: u64, time: Duration) {
        let (row, time, [kind, stage]) = (self.row, Microseconds(time), name);
        self.put(format_args!(
            ",\n{{\"ph\":\"{phase}\",\"cat\":\"ps\",\"name\":\"{kind} {stage}\",\"pid\":{row},\"id2\":{{\"local\":\"{id:x}\"}},\
             \"ts\":{time}"
        ));
    }

    /// A number that both ends of a message arrive at, by which viewers draw an arrow.
    fn arrow(&self, note: &Note, is_leaving: bool) -> u64 {
        let ends = [(self.me.id, self.me.incarnation), (note.peer, note.incarnation)];
        let (stream, mut hasher) = (note.stream, DefaultHasher::new());
        (ends[usize::from(is_leaving)], ends[usize::from(!is_leaving)], note.is_request).hash(&mut hasher);
        (stream.app, stream.customer, stream.instance, note.timestamp).hash(&mut hasher);
        hasher.finish() >> 1
    }

    fn begin(&mut self, stage: Stage, first: Note, contents: Contents, time: Duration) -> Slice {
        self.slices += 1;
        let phase = if stage == Stage::Answered { 'n' } else { 'b' };
        self.start_event(phase, [first.kind.name(), stage.name()], self.slices, time);
        if !matches!(stage, Stage::Queued | Stage::Handled) {
            let is_leaving = matches!(stage, Stage::Sent | Stage::Reply);
            let (arrow, direction) = (self.arrow(&first, is_leaving), if is_leaving { "out" } else { "in" });
            self.put(format_args!(",\"bind_id\":\"{arrow:x}\",\"flow_{direction}\":true"));
        }
        let (Note { peer, stream, timestamp, priority, .. }, bytes) = (first, contents.bytes);
        self.put(format_args!(
            ",\"args\":{{\"peer\":\"{peer}\",\"app\":{},\"customer\":{},\"timestamp\":{timestamp},\"bytes\":{bytes}",
            stream.app, stream.customer
        ));
        for (name, value) in [("instance", stream.instance as i32), ("priority", priority)] {
            if value != 0 {
                self.put(format_args!(",\"{name}\":{value}"));
            }
        }
        // The key is written as text, since a double would round it.
        if let Some(key) = contents.first_key {
            self.put(format_args!(",\"key\":\"{key}\""));
        }
        self.text.push_str("}}");
        Slice { id: self.slices, stage, first, contents }
    }

    fn end(&mut self, slice: &Slice, time: Duration, more: &str) {
        self.start_event('e', [slice.first.kind.name(), slice.stage.name()], slice.id, time);
        self.put(format_args!("{more}}}"));
    }

    /// A note whose strand has not begun is ignored: a second reply, or what follows a gap.
    pub fn add(&mut self, note: Note) {
        let strand = match (note.step, note.is_request) {
            (Step::Queued(_) | Step::Sent, true) | (Step::Arrived(_), false) => Strand::Asking,
            (Step::Queued(_) | Step::Sent, false) => Strand::Replying,
            _ => Strand::Serving,
        };
        let (stream, time) = (note.stream, note.time);
        let name = (strand, note.peer, (stream.app, stream.customer, stream.instance), note.timestamp);
        // A message whose rendezvous the peer has refused is sent a second time.
        if note.step == Step::Sent && self.open.get(&name).is_some_and(|slice| slice.stage == Stage::Sent) {
            return;
        }
        let before = self.open.remove(&name);
        if let Some(slice) = &before {
            self.end(slice, time, "");
        }
        let (stage, first, contents) = match (strand, note.step, before) {
            (Strand::Asking, Step::Queued(contents), _) => (Stage::Queued, note, contents),
            (Strand::Asking, Step::Sent, Some(slice)) => (Stage::Sent, slice.first, slice.contents),
            (Strand::Asking, Step::Arrived(contents), Some(slice)) => {
                let contents = Contents { first_key: slice.contents.first_key, ..contents };
                self.begin(Stage::Answered, Note { kind: slice.first.kind, ..note }, contents, time);
                return;
            }
            (Strand::Serving, Step::Arrived(contents), _) => (Stage::Received, note, contents),
            (Strand::Serving, Step::HandlerCalled, Some(slice)) => {
                (Stage::Handled, slice.first, slice.contents)
            }
            (Strand::Replying, Step::Queued(contents), _) => (Stage::Reply, note, contents),
            _ => return,
        };
        if self.open.len() == MOST_OPEN {
            self.skip(Gap { notes: 1, from: time, until: time });
        } else {
            let slice = self.begin(stage, first, contents, time);
            self.open.insert(name, slice);
        }
    }

    /// Cuts every slice short, since one whose end is lost would look like a request that hangs.
    pub fn skip(&mut self, Gap { notes, from, until }: Gap) {
        let mut open = std::mem::take(&mut self.open);
        for (_, slice) in open.drain() {
            self.end(&slice, from, ",\"args\":{\"cut\":true}");
        }
        self.open = open;
        self.slices += 1;
        self.dropped += notes;
        self.start_event('b', ["events", "dropped"], self.slices, from);
        self.put(format_args!(",\"args\":{{\"events\":{notes}}}}}"));
        self.start_event('e', ["events", "dropped"], self.slices, until);
        self.text.push('}');
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::diag::trace::queue::{MOST_NOTES, Page, Trace};
    use crate::wire::frame::Meta;

    const ME: Holder = Holder { id: NodeId::SCHEDULER, incarnation: 1 };

    fn events(timeline: &Timeline) -> Vec<Value> {
        serde_json::from_str(&format!("[{}]", &timeline.text[1..])).unwrap()
    }

    #[test]
    fn any_name_stays_text() {
        let name = "a \"b\" \\ ]},\n{\0\u{7f}\u{9f} é";
        assert_eq!(events(&Timeline::new(ME, name))[0]["args"]["name"], name);
    }

    #[test]
    fn notes_that_find_no_room_are_counted_and_leave_no_slice_open() {
        let (trace, mut page) = (Trace::new(), Page::new());
        let note = |step, timestamp| {
            trace.note(step, ME.id, &Meta { timestamp, request: true, push: true, ..Meta::default() })
        };
        note(Step::Queued(Contents::default()), 0);
        (0..MOST_NOTES + 2).for_each(|_| note(Step::Sent, 1));
        assert!(trace.turn(&mut page));
        let mut timeline = Timeline::new(ME, "");
        page.notes.iter().for_each(|&note| timeline.add(note));
        timeline.skip(page.gap.unwrap());

        let events = events(&timeline);
        let shown: Vec<_> = events[1..].iter().map(|event| [&event["ph"], &event["name"]]).collect();
        let (queued, dropped) = ("push queued", "events dropped");
        assert_eq!(shown, [["b", queued], ["e", queued], ["b", dropped], ["e", dropped]]);
        assert!(events[2]["args"]["cut"] == true && events[3]["args"]["events"] == 3);
    }
}
