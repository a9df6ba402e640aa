//! Renders a replay as an SVG chart: usage over working time, with milestones, notices and compactions.

use std::collections::BTreeMap;

use svg::node::element::{Circle, Line, Polygon, Polyline, Rectangle, Style, Text, Title};
use svg::{Document, Node};

use super::Frame;
use crate::terminal;
use crate::watch::view::Milestone;
use crate::watch::{Action, Effect, Report, human};

const WIDTH: f64 = 880.0;
const HEIGHT: f64 = 340.0;
const LEFT: f64 = 52.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 36.0;
const BOTTOM: f64 = HEIGHT - 44.0;

/// Bounds the SVG size for long recordings. More points would not be distinguishable.
const MAX_POINTS: usize = 2_000;
const MAX_MARKERS: usize = 500;
const MAX_LABELLED_MARKERS: usize = 12;

const STYLE: &str = "text{font:12px sans-serif;fill:#444}.grid{stroke:#bbb;stroke-dasharray:3 4}.axis{stroke:#888}\
    .usage{fill:none;stroke:#1f6feb;stroke-width:2}.area{fill:#1f6feb;opacity:.08}.compaction{stroke:#cf222e}\
    .notice{fill:#e08a00;stroke:#fff}.label{paint-order:stroke;stroke:#fff;stroke-width:3}";

#[derive(Clone, Copy)]
struct Point {
    turn: u64,
    seconds: f64,
    percent: f64,
}

#[derive(Default)]
pub struct Chart {
    points: Vec<Point>,
    last_point: Option<Point>,
    /// Only one in every 2^`downsample_exponent` readings is retained.
    downsample_exponent: u32,
    milestones: BTreeMap<String, f64>,
    notices: Vec<(Point, String)>,
    compactions: Vec<Point>,
}

impl Chart {
    pub fn add_frame(&mut self, frame: &Frame) {
        let point = Point {
            turn: frame.reading.turn,
            seconds: frame.working_time as f64 / 1_000.0,
            percent: frame.reading.percent,
        };
        self.last_point = Some(point);
        if frame.compaction_cause.is_some() {
            self.compactions.extend((self.compactions.len() < MAX_MARKERS).then_some(point));
        } else if point.turn.trailing_zeros() >= self.downsample_exponent {
            self.points.push(point);
        }
        if self.points.len() > MAX_POINTS {
            self.downsample_exponent += 1;
            self.points.retain(|point| point.turn.trailing_zeros() >= self.downsample_exponent);
        }
        let mut notices = Vec::new();
        for effect in &frame.effects {
            match effect {
                Effect::Act(Action::Notify(text)) => notices.push(text.as_str()),
                Effect::Report(report) => self.add_milestones(report),
                _ => {}
            }
        }
        if !notices.is_empty() && self.notices.len() < MAX_MARKERS {
            self.notices.push((point, notices.join("\n")));
        }
    }

    fn add_milestones(&mut self, report: &Report) {
        let resolved_milestones: Vec<&Milestone> = match report {
            Report::Start(start) => start.milestones.iter().collect(),
            Report::Crossing(crossing) => vec![&crossing.milestone],
            Report::LastCall(last_call) => vec![&last_call.milestone],
            Report::Compaction(compaction) => compaction.rearmed.iter().collect(),
        };
        let remaining_capacity = MAX_MARKERS.saturating_sub(self.milestones.len());
        self.milestones.extend(
            resolved_milestones
                .into_iter()
                .take(remaining_capacity)
                .map(|placed| (placed.label.clone(), placed.percent)),
        );
    }

    pub fn render(&self) -> String {
        let Some(last) = self.last_point else { return String::new() };
        // If the recording has no timestamps, the x axis is the turn number.
        let position = |point: &Point| {
            if last.seconds > 0.0 { point.seconds / last.seconds } else { point.turn as f64 / last.turn.max(1) as f64 }
        };
        let x = |fraction: f64| round_to_tenths(LEFT + fraction * (RIGHT - LEFT));
        let y = |percent: f64| round_to_tenths(BOTTOM - percent / 100.0 * (BOTTOM - TOP));

        let mut document =
            Document::new().set("viewBox", (0, 0, WIDTH, HEIGHT)).set("width", WIDTH).set("height", HEIGHT);
        document.append(Title::new("Context usage over working time"));
        document.append(Style::new(STYLE));
        document.append(Rectangle::new().set("width", WIDTH).set("height", HEIGHT).set("fill", "#fff"));
        document.append(build_text("Context usage, with milestones (dashed) and notices (dots)", LEFT, 20.0, "start"));
        for (label, percent) in &self.milestones {
            document.append(build_line((LEFT, y(*percent)), (RIGHT, y(*percent)), "grid"));
            document.append(build_text(label, LEFT - 6.0, y(*percent) + 4.0, "end"));
        }
        document.append(build_line((LEFT, BOTTOM), (RIGHT, BOTTOM), "axis"));
        for fraction in [0.0, 0.25, 0.5, 0.75, 1.0] {
            let tick = if last.seconds > 0.0 {
                human::format_duration(fraction * last.seconds)
            } else {
                format!("{:.0}", fraction * last.turn as f64)
            };
            document.append(build_text(&tick, x(fraction), BOTTOM + 16.0, "middle"));
        }
        document.append(build_text(
            if last.seconds > 0.0 { "working time" } else { "turn" },
            x(0.5),
            BOTTOM + 34.0,
            "middle",
        ));

        let curve: Vec<String> = self
            .points
            .iter()
            .chain([&last])
            .map(|point| format!("{},{}", x(position(point)), y(point.percent)))
            .collect();
        let curve = curve.join(" ");
        document.append(
            Polygon::new().set("class", "area").set("points", format!("{LEFT},{BOTTOM} {curve} {RIGHT},{BOTTOM}")),
        );
        document.append(Polyline::new().set("class", "usage").set("points", curve));
        for point in &self.compactions {
            let marker_x = x(position(point));
            document
                .append(build_line((marker_x, TOP), (marker_x, BOTTOM), "compaction").add(Title::new("compaction")));
            if self.compactions.len() <= MAX_LABELLED_MARKERS {
                document.append(build_text("compaction", marker_x + 5.0, BOTTOM - 6.0, "start"));
            }
        }
        let mut last_label = (f64::MIN, f64::MIN);
        for (point, notice) in &self.notices {
            let (at_x, at_y) = (x(position(point)), y(point.percent));
            document.append(
                Circle::new()
                    .set("class", "notice")
                    .set("cx", at_x)
                    .set("cy", at_y)
                    .set("r", 5)
                    .add(Title::new(sanitize_xml_text(notice))),
            );
            let label_fits = at_x - last_label.0 > 120.0 || (at_y - last_label.1).abs() > 13.0;
            if label_fits && self.notices.len() <= MAX_LABELLED_MARKERS {
                let label_text: String =
                    notice.split([':', '(', '|', '\n']).next().unwrap_or_default().chars().take(20).collect();
                let (offset, anchor) = if at_x < LEFT + 120.0 { (9.0, "start") } else { (-9.0, "end") };
                document.append(
                    build_text(
                        &sanitize_xml_text(label_text.trim()),
                        at_x + offset,
                        at_y + offset.max(0.0) + 1.0,
                        anchor,
                    )
                    .set("class", "label"),
                );
                last_label = (at_x, at_y);
            }
        }
        format!("{document}\n")
    }
}

fn round_to_tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

fn build_line(from: (f64, f64), to: (f64, f64), class: &str) -> Line {
    Line::new().set("class", class).set("x1", from.0).set("y1", from.1).set("x2", to.0).set("y2", to.1)
}

fn build_text(content: &str, x: f64, y: f64, anchor: &str) -> Text {
    Text::new(content).set("x", x).set("y", y).set("text-anchor", anchor)
}

/// Replaces characters that XML forbids even when escaped. The `svg` crate escapes the markup.
fn sanitize_xml_text(text: &str) -> String {
    terminal::escape_multiline(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
