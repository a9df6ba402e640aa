//! Renders the report as SVG.

use svg::node::element::{Rectangle, Style, Text};
use svg::{Document, Node};

use super::screen::{BAR_CELLS, Cell, ReportView, Section};

/// Maximum width of one character in the font of `STYLE`.
const CHAR_WIDTH: f64 = 8.0;
const LINE_HEIGHT: f64 = 20.0;
const MARGIN: f64 = 24.0;
const COLUMN_GAP: usize = 3;

const STYLE: &str = "text{font:13px ui-monospace,Menlo,Consolas,monospace;fill:#24292f;white-space:pre}\
    .title{font-weight:bold}.faint{fill:#6e7781}.bar{fill:#1f6feb}";

struct Canvas {
    nodes: Vec<Box<dyn Node>>,
    /// `line` and `width` are measured in character cells.
    line: f64,
    width: usize,
}

pub fn render_svg(screen: &ReportView) -> String {
    let mut canvas = Canvas { nodes: Vec::new(), line: 0.0, width: 0 };
    for (index, line) in screen.summary_lines.iter().enumerate() {
        canvas.write_line(0, line, if index == 0 { "title" } else { "" });
    }
    screen.sections.iter().for_each(|section| canvas.draw_section(section));
    canvas.line += 1.0;
    screen.suggestion_lines.iter().for_each(|line| canvas.write_line(0, line, ""));

    let (width, height) = (column_to_x(canvas.width) + MARGIN, canvas.get_baseline_y() + MARGIN - LINE_HEIGHT);
    let document = Document::new().set("viewBox", (0, 0, width, height)).set("width", width).set("height", height);
    let background = Rectangle::new().set("width", "100%").set("height", "100%").set("fill", "#fff");
    let document = canvas.nodes.into_iter().fold(document.add(Style::new(STYLE)).add(background), Document::add);
    format!("{document}\n")
}

impl Canvas {
    fn draw_section(&mut self, Section { title, rows, footnotes }: &Section) {
        self.line += 1.0;
        self.write_line(0, title, "title");
        let cell_width = |cell: &Cell| match cell {
            Cell::Label(text) | Cell::Numeric(text) => text.chars().count(),
            Cell::Bar(_) => BAR_CELLS,
        };
        for (row_index, row) in rows.iter().enumerate() {
            let (mut start, class) = (2, if row_index == 0 { "faint" } else { "" });
            for (column, cell) in row.iter().enumerate() {
                let end = start + rows.iter().map(|row| cell_width(&row[column])).max().unwrap_or_default();
                let node: Box<dyn Node> = match cell {
                    Cell::Label(text) => self.build_text(start, text, class).into(),
                    Cell::Numeric(text) => self.build_text(end, text, class).set("text-anchor", "end").into(),
                    Cell::Bar(fraction) => {
                        let bar = Rectangle::new()
                            .set("class", "bar")
                            .set("x", column_to_x(start))
                            .set("y", self.get_baseline_y() - 11.0);
                        bar.set("width", (fraction * (column_to_x(end) - column_to_x(start))).ceil())
                            .set("height", 13)
                            .into()
                    }
                };
                self.nodes.push(node);
                (self.width, start) = (self.width.max(end), end + COLUMN_GAP);
            }
            self.line += 1.0;
        }
        footnotes.iter().for_each(|footnote| self.write_line(2, footnote, "faint"));
    }

    fn write_line(&mut self, indent: usize, text: &str, class: &str) {
        self.nodes.push(self.build_text(indent, text, class).into());
        self.width = self.width.max(indent + text.chars().count());
        self.line += 1.0;
    }

    fn build_text(&self, column: usize, text: &str, class: &str) -> Text {
        let text = Text::new(text).set("x", column_to_x(column)).set("y", self.get_baseline_y());
        if class.is_empty() { text } else { text.set("class", class) }
    }

    fn get_baseline_y(&self) -> f64 {
        MARGIN + (self.line + 0.5) * LINE_HEIGHT
    }
}

fn column_to_x(column: usize) -> f64 {
    MARGIN + column as f64 * CHAR_WIDTH
}
