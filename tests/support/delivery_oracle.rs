//! Checks the delivery promises of `docs/tools.md` against a list of model requests. It has no host knowledge.
//!
//! The response to request `n` contains `format_marker(n)`, and a note that it saves is that marker. The highest
//! marker in a request identifies its parent, so the requests form a tree across forks, rewinds and lost log rows.
//! A cycle is the part of a path in that tree between two compactions.

use std::collections::BTreeMap;

const MARKER_PREFIX: &str = "marker_";

pub fn format_marker(request_index: usize) -> String {
    format!("{MARKER_PREFIX}{request_index}_")
}

pub struct Watch {
    /// The text of each reminder, and the token count of its milestone. No text is a prefix of another.
    pub reminders: Vec<(String, u64)>,
    pub compaction_point: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Purpose {
    #[default]
    Turn,
    AutomaticSummary,
    ManualSummary,
    /// A summary that the host appended to the conversation without removing anything. It is not a compaction.
    AppendedSummary,
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub purpose: Purpose,
    /// The text of the conversation in order, including the arguments of tool calls.
    pub text: String,
    /// `None` if the request failed or was interrupted.
    pub response: Option<Response>,
    /// True if no user operation or restart lies between the previous request and this one.
    pub is_continuation: bool,
    /// The name of the host limitation that lets a due notice be absent from this request. The notice stays due.
    pub tolerated_delay: Option<&'static str>,
}

#[derive(Clone, Debug, Default)]
pub struct Response {
    /// `None` if the host did not record the context size.
    pub tokens: Option<u64>,
    /// The response without a parent also starts the watch.
    pub saves_note: bool,
    /// True if the host was interrupted in this response's tool call, so that it may discard the response.
    pub is_interrupted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ViolationKind {
    Missing,
    Repeated,
    /// A superseded note, or a compaction notice without a compaction.
    Unexpected,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub request_index: usize,
    pub kind: ViolationKind,
    pub notice: Notice,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notice {
    Reminder(String),
    /// The index of the request whose response saved the note.
    Note(usize),
    Compaction,
}

/// The markers and notices of one request.
#[derive(Default)]
struct Content<'a> {
    markers: Vec<usize>,
    /// Each notice with the line that contains it.
    notices: Vec<(Notice, &'a str)>,
    /// For each marker, the number of `notices` that precede it.
    notice_counts: Vec<usize>,
}

impl<'a> Content<'a> {
    /// Omits the notices between the first and the last marker. After a compaction, those are retained history.
    fn list_recent_notices(&self) -> Vec<(Notice, &'a str)> {
        let mut notices = self.notices.clone();
        notices.drain(self.notice_counts.first().map_or(0, |it| *it)..self.notice_counts.last().map_or(0, |it| *it));
        notices
    }
}

/// What is known about one path of the tree, after a response.
#[derive(Clone, Default)]
struct State {
    note: Option<usize>,
    /// The request of the newest response, if no compaction has followed it.
    previous_turn: Option<usize>,
    /// The reminders that were reached in this cycle and that no answered request has contained.
    due: Vec<Notice>,
    /// The reminders that an answered request of this cycle has contained.
    delivered: Vec<Notice>,
    /// The notices that a compaction has carried into this cycle, each with whether it is required.
    carried: BTreeMap<Notice, bool>,
    /// The reminders that a tolerated delay has kept from a whole cycle. Each may come beside a newer one.
    overdue: Vec<Notice>,
    has_reading: bool,
    /// The compactions that no answered request has announced.
    unannounced_count: usize,
    /// The readings at or past the compaction point since the last delivered reminder.
    overrun_count: usize,
    /// The delivered last calls that may come again, because the usage went on past the compaction point.
    rearmed: Vec<Notice>,
}

/// Returns the markers in `text`, in order. The highest identifies the newest response or summary.
pub fn list_markers(text: &str) -> Vec<usize> {
    parse_content(text, &[]).markers
}

/// Returns one line for each request, with its markers, its notices and its response.
pub fn format_requests(watch: &Watch, requests: &[Request]) -> String {
    let format_request = |(index, request): (usize, &Request)| {
        let content = parse_content(&request.text, &watch.reminders);
        let lines = Vec::from_iter(content.list_recent_notices().into_iter().map(|(_, line)| line));
        let Request { purpose, response, tolerated_delay, .. } = request;
        let separator = if request.is_continuation { "" } else { "--\n" };
        let delay = tolerated_delay.map(|name| format!(" (tolerance: {name})")).unwrap_or_default();
        let response = response.as_ref().map_or("no response".into(), |response| format!("{response:?}"));
        format!("{separator}{index} {purpose:?} {:?} {lines:?}{delay} -> {response}\n", content.markers)
    };
    requests.iter().enumerate().map(format_request).collect()
}

pub fn find_violations(watch: &Watch, requests: &[Request]) -> Vec<Violation> {
    let mut contents = Vec::from_iter(requests.iter().map(|request| parse_content(&request.text, &watch.reminders)));
    // The notices before an appended summary are not history: no response has followed them.
    for Content { markers, notice_counts, .. } in &mut contents {
        let mut markers = markers.iter();
        notice_counts.retain(|_| markers.next().is_some_and(|it| requests[*it].purpose != Purpose::AppendedSummary));
    }
    let parents = find_parents(requests, &contents);
    let (mut states, mut violations) = (Vec::<State>::new(), Vec::new());
    // For each request, the notices that it added to the conversation.
    let mut additions = Vec::<Vec<Notice>>::new();
    for (index, request) in requests.iter().enumerate() {
        let mut state = parents[index].map(|parent| states[parent].clone()).unwrap_or_default();
        let mut added = Vec::new();
        if request.purpose == Purpose::Turn {
            added = find_added_notices(&contents[index], state.previous_turn.map(|turn| &contents[turn]));
            let found = state.check_request(&added, request.tolerated_delay.is_some());
            violations.extend(found.into_iter().map(|(kind, notice)| Violation { request_index: index, kind, notice }));
            if let Some(response) = &request.response {
                state.apply_response(watch, index, response);
            }
        } else if request.purpose != Purpose::AppendedSummary {
            let is_discarded_sibling = |sibling: &usize| {
                parents[*sibling] == parents[index]
                    && requests[*sibling].response.as_ref().is_some_and(|response| response.is_interrupted)
            };
            let answered = Vec::from_iter((0..index).filter(is_discarded_sibling).flat_map(|it| &additions[it]));
            state.apply_compaction(watch, request.purpose, &answered);
        }
        states.push(state);
        additions.push(added);
    }
    violations
}

impl State {
    fn is_armed(&self, reminder: &Notice) -> bool {
        !self.delivered.contains(reminder) || self.rearmed.contains(reminder)
    }

    /// Checks the notices that a request has `added`, and records them as delivered.
    fn check_request(&mut self, added: &[Notice], is_delay_tolerated: bool) -> Vec<(ViolationKind, Notice)> {
        let mut violations = Vec::new();
        let is_first_in_cycle = self.previous_turn.is_none();
        for notice in added {
            let violation = match notice {
                Notice::Compaction if self.unannounced_count == 0 => Some(ViolationKind::Unexpected),
                Notice::Compaction => {
                    self.unannounced_count -= 1;
                    None
                }
                _ if (is_first_in_cycle || self.carried.get(notice) == Some(&true) || !self.is_armed(notice))
                    && self.carried.remove(notice).is_some() =>
                {
                    None
                }
                _ if self.overdue.extract_if(.., |it| it == notice).next().is_some() => None,
                Notice::Note(note) if self.note != Some(*note) => Some(ViolationKind::Unexpected),
                Notice::Reminder(_) if !is_first_in_cycle && self.is_armed(notice) => {
                    self.overrun_count = 0;
                    self.rearmed.retain(|rearmed| rearmed != notice);
                    self.due.retain(|due| due != notice);
                    self.delivered.push(notice.clone());
                    None
                }
                _ => Some(ViolationKind::Repeated),
            };
            violations.extend(violation.map(|kind| (kind, notice.clone())));
        }
        if !is_delay_tolerated {
            let required = self.carried.iter().filter(|(_, is_required)| **is_required).map(|(notice, _)| notice);
            violations.extend(required.chain(&self.due).map(|notice| (ViolationKind::Missing, notice.clone())));
            // A missing notice stays permitted, so that its late arrival is not a second violation.
            self.carried.retain(|_, is_required| std::mem::take(is_required));
            self.due.clear();
            if violations.is_empty() {
                self.unannounced_count = 0;
            }
        }
        violations
    }

    fn apply_response(&mut self, watch: &Watch, request_index: usize, response: &Response) {
        self.previous_turn = Some(request_index);
        if response.saves_note {
            // A newer note supersedes one that is still due.
            self.carried
                .iter_mut()
                .for_each(|(notice, is_required)| *is_required &= !matches!(notice, Notice::Note(_)));
            self.note = Some(request_index);
        }
        let Some(tokens) = response.tokens else { return };
        self.has_reading = true;
        self.overrun_count += usize::from(tokens >= watch.compaction_point);
        for (text, milestone_tokens) in &watch.reminders {
            let notice = Notice::Reminder(text.clone());
            if self.overrun_count >= 2 && tokens < *milestone_tokens && !self.is_armed(&notice) {
                self.rearmed.push(notice.clone());
            }
            if tokens >= *milestone_tokens && !self.delivered.contains(&notice) && !self.due.contains(&notice) {
                self.due.push(notice);
            }
        }
    }

    /// `answered` contains the notices of answered requests whose responses the host has discarded.
    fn apply_compaction(&mut self, watch: &Watch, purpose: Purpose, answered: &[&Notice]) {
        let is_automatic = purpose == Purpose::AutomaticSummary && self.has_reading;
        let is_overdue = |(notice, is_required): &(&Notice, &bool)| {
            **is_required && self.has_reading && matches!(notice, Notice::Reminder(_))
        };
        let overdue = self.carried.iter().filter(is_overdue).map(|(notice, _)| notice.clone()).collect();
        for (text, _) in &watch.reminders {
            let notice = Notice::Reminder(text.clone());
            if self.is_armed(&notice) {
                let is_required = self.due.contains(&notice) || (is_automatic && !self.delivered.contains(&notice));
                *self.carried.entry(notice).or_default() |= is_required;
            }
        }
        for (notice, is_required) in &mut self.carried {
            *is_required &= !answered.contains(&notice);
        }
        self.carried.retain(|notice, _| !matches!(notice, Notice::Note(_)));
        self.carried.extend(self.note.map(|note| (Notice::Note(note), true)));
        *self = Self {
            note: self.note,
            carried: std::mem::take(&mut self.carried),
            overdue,
            unannounced_count: self.unannounced_count + 1,
            ..Self::default()
        };
    }
}

/// Returns, for each request, the index of the request whose response precedes it in its conversation.
fn find_parents(requests: &[Request], contents: &[Content]) -> Vec<Option<usize>> {
    let mut parents = Vec::<Option<usize>>::new();
    for (index, request) in requests.iter().enumerate() {
        let own_markers = contents[index].markers.iter().copied();
        parents.push(if request.purpose == Purpose::Turn {
            own_markers.max()
        } else if request.is_continuation {
            // Consecutive summary requests belong to one compaction.
            let previous = &requests[index - 1];
            if previous.purpose == Purpose::Turn && previous.response.is_some() {
                Some(index - 1)
            } else {
                parents[index - 1]
            }
        } else {
            // A summary request can omit the newest responses, which the requests up to the next turn then retain.
            let next_turn = (index..requests.len()).find(|next| requests[*next].purpose == Purpose::Turn);
            let later = &contents[index..=next_turn.unwrap_or(requests.len() - 1)];
            let retained_markers = later.iter().flat_map(|content| content.markers.iter().copied());
            own_markers.chain(retained_markers.filter(|marker| *marker < index)).max()
        });
    }
    parents
}

/// Returns the notices of `content` that `previous` lacks. After a compaction, `previous` is `None`.
fn find_added_notices(content: &Content, previous: Option<&Content>) -> Vec<Notice> {
    let mut added = if previous.is_some() { content.notices.clone() } else { content.list_recent_notices() };
    for notice in previous.iter().flat_map(|previous| &previous.notices) {
        if let Some(index) = added.iter().position(|it| it == notice) {
            added.remove(index);
        }
    }
    added.into_iter().map(|(notice, _)| notice).collect()
}

fn parse_content<'a>(text: &'a str, reminders: &[(String, u64)]) -> Content<'a> {
    let mut content = Content::default();
    for line in text.lines() {
        for (offset, _) in line.match_indices(MARKER_PREFIX) {
            let digits = line[offset + MARKER_PREFIX.len()..].split_once('_').map(|(digits, _)| digits);
            let Some(marker) = digits.and_then(|digits| digits.parse().ok()) else { continue };
            if line[..offset].ends_with("NOTE: ") {
                content.notices.push((Notice::Note(marker), line));
            } else {
                content.markers.push(marker);
                content.notice_counts.push(content.notices.len());
            }
        }
        for (text, _) in reminders {
            let count = line.matches(&format!("REMINDER: {text}")).count();
            content.notices.extend(std::iter::repeat_n((Notice::Reminder(text.clone()), line), count));
        }
        content.notices.extend(line.matches("Context compacted").map(|_| (Notice::Compaction, line)));
    }
    content
}

#[cfg(test)]
mod tests {
    use super::ViolationKind::{Missing, Repeated, Unexpected};
    use super::*;

    const REMINDER: &str = "REMINDER: half\n";
    const NOTE: &str = "NOTE: marker_0_\n";

    fn make_turn(text: &str, tokens: u64) -> Request {
        let response = Response { tokens: Some(tokens), saves_note: text.is_empty(), is_interrupted: false };
        Request { text: text.into(), response: Some(response), is_continuation: true, ..Request::default() }
    }

    /// A crossing in request 2, an automatic compaction in request 4, and the note in request 5.
    fn build_valid_requests() -> Vec<Request> {
        vec![
            make_turn("", 10),
            make_turn("marker_0_", 50),
            make_turn(&format!("marker_1_\n{REMINDER}"), 60),
            make_turn(&format!("marker_1_\n{REMINDER}marker_2_\n"), 90),
            Request { purpose: Purpose::AutomaticSummary, ..make_turn("marker_3_", 0) },
            make_turn(&format!("marker_4_\nREMINDER: last\nContext compacted\n{NOTE}"), 10),
        ]
    }

    fn check_modified_requests(modify: impl FnOnce(&mut Vec<Request>)) -> Vec<(usize, ViolationKind)> {
        let watch = Watch { reminders: vec![("half".into(), 50), ("last".into(), 99)], compaction_point: 90 };
        let mut requests = build_valid_requests();
        modify(&mut requests);
        find_violations(&watch, &requests).iter().map(|it| (it.request_index, it.kind)).collect()
    }

    #[test]
    fn accepts_valid_requests_and_retained_history() {
        assert_eq!(check_modified_requests(|_| {}), []);
        let history = format!("marker_4_\n{REMINDER}marker_3_\n");
        assert_eq!(check_modified_requests(|it| it[5].text = it[5].text.replace("marker_4_\n", &history)), []);
    }

    #[test]
    fn rejects_lost_notices() {
        for (index, line) in [(2, REMINDER), (5, NOTE), (5, "REMINDER: last")] {
            let violations = check_modified_requests(|it| it[index].text = it[index].text.replace(line, ""));
            assert_eq!(violations, [(index, Missing)], "{line}");
        }
    }

    #[test]
    fn rejects_repeated_notices() {
        for (index, line) in [(2, REMINDER), (3, REMINDER), (5, REMINDER), (5, NOTE), (3, NOTE)] {
            assert_eq!(check_modified_requests(|it| it[index].text += line), [(index, Repeated)], "{line}");
        }
    }

    #[test]
    fn rejects_compaction_notice_without_compaction_and_superseded_note() {
        assert_eq!(check_modified_requests(|it| it[3].text += "Context compacted"), [(3, Unexpected)]);
        let violations = check_modified_requests(|it| it[2].response.as_mut().unwrap().saves_note = true);
        assert_eq!(violations, [(5, Unexpected), (5, Missing)]);
    }

    #[test]
    fn unanswered_request_does_not_deliver_reminder() {
        let violations = check_modified_requests(|requests| {
            requests[2].response = None;
            requests[3] = Request { response: None, ..requests[2].clone() };
        });
        assert_eq!(violations, [(5, Missing)]);
    }

    #[test]
    fn tolerated_delay_does_not_permit_loss() {
        let delay_reminder = |requests: &mut Vec<Request>| {
            requests[2] = Request { tolerated_delay: Some("test"), ..make_turn("marker_1_", 60) };
        };
        assert_eq!(check_modified_requests(delay_reminder), []);
        let violations = check_modified_requests(|requests| {
            delay_reminder(requests);
            requests[3].text = "marker_2_".into();
        });
        assert_eq!(violations, [(3, Missing), (5, Missing)]);
    }
}
