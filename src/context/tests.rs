//! Tests of what a conversation restores after a compaction.

use super::export::format_export;
use super::*;

const LIMITS: RestoreLimits = RestoreLimits { prompt_bytes: 6_000, file_count: 40 };

/// The conversation `contents`, followed by a compaction that keeps only `summary`.
fn build_view(contents: impl IntoIterator<Item = Content>, summary: &str) -> ContextView {
    let mut view = ContextView::default();
    let compaction = [Content::Compaction(Retention::default()), Content::Summary(summary.into())];
    contents.into_iter().chain(compaction).for_each(|content| view.push_entry(&content.into()));
    view
}

fn select_items(prompts: &[impl AsRef<str>], max_bytes: usize) -> RestoredItems {
    let view = build_view(prompts.iter().map(|text| Content::Prompt(text.as_ref().into())), "");
    view.build_inventory("".as_ref()).select_items(LIMITS, max_bytes)
}

#[test]
fn export_is_restored_as_its_items_and_does_not_nest() {
    let prompts = vec!["never touch vendor".to_owned(), "word ".repeat(90) + "last\n\n> end", "no tags".into()];
    let files = vec!["src/a.rs".to_owned(), "a, \"b\"\n<c>\t.txt".into(), "VERSION".into()];
    let items = RestoredItems { prompts: prompts.clone(), files: files.clone(), ..Default::default() };
    let export = format_export(&["force push".into()], Some(("Goal: x\n\nNext: y", 0)), &items);
    let restored = select_items(&[format!("{export}\n\ncarry on please"), "unpin: all".into()], 9_000);
    let note = "The note of the agent that worked on it.\nGoal: x\n\nNext: y";
    assert_eq!(restored.prompts, [&prompts[0], note, &prompts[1], &prompts[2], "carry on please"]);
    assert_eq!(restored.files, files);
    assert_eq!(select_items(&[format_export(&[], None, &restored).replace('\n', "\r\n")], 9_000), restored);

    let view = build_view([Content::Prompt(export.clone())], &export);
    assert_eq!(view.build_inventory("".as_ref()).iter_missing_prompts().count(), 0);
    let view = build_view([Content::ShellOutput(export + "\noutput of another command")], "");
    assert_eq!(view.build_inventory("".as_ref()).iter_missing_prompts().last(), Some("no tags"));
}

#[test]
fn repeated_first_prompt_counts_where_it_was_last_sent() {
    assert_eq!(select_items(&["use tabs", "use spaces", "use tabs"], 9_000).prompts, ["use spaces", "use tabs"]);
    let task = "word ".repeat(400) + "end";
    assert_eq!(select_items(&[&task, "use spaces", &task], 9_000).prompts, ["use spaces", &task]);
}

#[test]
fn prompt_over_budget_does_not_displace_smaller_ones() {
    let mut prompts = vec!["first ".repeat(600), "never touch vendor".into()];
    prompts.extend((0..7).map(|index| format!("ask {index} {}", "word ".repeat(95))));
    let items = select_items(&prompts, 9_000);
    assert_eq!((items.prompts[1].as_str(), items.omitted_prompt_count), ("never touch vendor", 1));
    assert!(items.prompts[2].starts_with("ask 1"));
}

#[test]
fn newest_prompt_is_clipped_to_remaining_bytes() {
    let items = select_items(&["first ".repeat(600), "never touch vendor".into(), "log line\n".repeat(200)], 1_000);
    assert_eq!((items.prompts.len(), items.prompts[1].as_str()), (3, "never touch vendor"));
    let quoted_bytes: usize = items.prompts.iter().map(|it| text::quote_text(it).len() + 2).sum();
    assert!((990..=1_000).contains(&quoted_bytes), "{quoted_bytes}");
}

#[test]
fn prompts_of_equal_size_are_taken_first_and_then_newest() {
    let prompts = Vec::from_iter((0..9).map(|index| format!("ask {index} {}", "x".repeat(190))));
    assert_eq!(select_items(&prompts, 750).prompts, [0, 7, 8].map(|index| prompts[index].clone()));
}

#[test]
fn file_in_another_directory_does_not_count_as_edited_file() {
    for (summary, is_named) in [
        ("Read docs/README.md", false),
        ("Read ../README.md", false),
        ("Read /other/app/README.md", false),
        ("Edited /app/README.md.", true),
        ("Edited ./README.md", true),
        ("Edited `README.md`", true),
    ] {
        let view = build_view([Content::Edit("/app/README.md".into())], summary);
        assert_eq!(view.build_inventory("/app".as_ref()).files, [("README.md".into(), is_named)], "{summary}");
    }
}
