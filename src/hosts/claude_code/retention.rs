//! Predicts what a compaction keeps. Claude Code logs that only after our hooks have run.

use crate::context::{Content, Retention};
use crate::log::{BranchFilter, Compaction, Row, RowKind};

/// A round starts at a response, or at the row that the host writes in place of one. The host keeps the last round
/// if there is an earlier one to summarize, and otherwise a prompt that follows the only one. After a refused request
/// it keeps more rounds, so the last real response is assumed to stay. `rows` is the conversation in reverse.
pub fn predict_retention(mut rows: impl Iterator<Item = Row>) -> Retention {
    let (mut rounds, mut last_prompt, mut compaction) = (Vec::new(), None, None::<Compaction>);
    let mut is_refused = None;
    for (row, _) in BranchFilter::new(|_| rows.next(), false).filter(|(_, is_active)| *is_active) {
        let row_id = row.link.map(|link| link.id);
        let is_dropped = compaction.as_ref().is_some_and(|it| !row_id.is_some_and(|id| it.keeps_row(id)));
        if !matches!(row.kind, RowKind::Other | RowKind::Attachment(_)) {
            is_refused.get_or_insert(row.kind == RowKind::Request);
        }
        match row.kind {
            RowKind::Response(_) | RowKind::NoResponse if is_dropped => break,
            RowKind::Response(response) => rounds.push((response.id, Retention::LastRound)),
            RowKind::NoResponse => rounds.push((None, row_id.map_or(Retention::LastRound, Retention::From))),
            RowKind::Compaction(earlier) => _ = compaction.get_or_insert(earlier),
            _ if rounds.is_empty() && !is_dropped && matches!(row.contents[..], [Content::Prompt(_)]) => {
                last_prompt = last_prompt.or(row_id);
            }
            _ => {}
        }
        // A response can have several rows.
        rounds.dedup();
        if let [.., (_, kept), _] = &rounds[..]
            && (is_refused != Some(true) || *kept == Retention::LastRound)
        {
            break;
        }
    }
    match &rounds[..] {
        [.., (_, kept), _] => kept.clone(),
        [_] => last_prompt.map(Retention::From).unwrap_or_default(),
        [] => Retention::default(),
    }
}
