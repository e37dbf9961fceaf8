//! Keeps the open tracing spans and the latest warnings, so that a stalled server can say what its tasks are waiting for.

use std::{
    collections::{HashMap, VecDeque},
    fmt::{self, Write},
    sync::{Arc, Mutex},
    time::Instant,
};

use tracing::{
    Event, Level, Subscriber,
    field::Field,
    span::{Attributes, Id},
};
use tracing_subscriber::{Layer, layer::Context, registry::LookupSpan};

/// Of each kind, in a dump.
const MOST_LINES: usize = 20;

#[derive(Clone, Default)]
pub struct OpenSpans(Arc<Mutex<State>>);

/// Each text is kept with the time that it began.
#[derive(Default)]
struct State {
    /// A span's text follows its parent's.
    spans: HashMap<Id, (Instant, String)>,
    warnings: VecDeque<(Instant, String)>,
}

impl OpenSpans {
    /// The oldest spans, and then the latest warnings.
    pub fn describe(&self) -> Vec<String> {
        let State { spans, warnings } = &*self.0.lock().unwrap();
        let mut spans: Vec<_> = spans.values().collect();
        spans.sort_unstable();
        let spans =
            spans.iter().take(MOST_LINES).map(|(since, text)| format!("for {:.1?}: {text}", since.elapsed()));
        spans
            .chain(warnings.iter().map(|(when, text)| format!("{:.1?} ago:{text}", when.elapsed())))
            .collect()
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for OpenSpans {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let spans = &mut self.0.lock().unwrap().spans;
        let parent = context.span(id).and_then(|span| spans.get(&span.parent()?.id()));
        let mut text = parent.map_or_else(String::new, |(_, parent)| format!("{parent} > "));
        text.push_str(attributes.metadata().name());
        attributes.record(&mut append_to(&mut text));
        spans.insert(id.clone(), (Instant::now(), text));
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        self.0.lock().unwrap().spans.remove(&id);
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if matches!(*event.metadata().level(), Level::WARN | Level::ERROR) {
            let mut text = String::new();
            event.record(&mut append_to(&mut text));
            let warnings = &mut self.0.lock().unwrap().warnings;
            warnings.truncate(MOST_LINES - 1);
            warnings.push_front((Instant::now(), text));
        }
    }
}

fn append_to(text: &mut String) -> impl FnMut(&Field, &dyn fmt::Debug) {
    move |field, value| _ = write!(text, " {field}={value:?}")
}
