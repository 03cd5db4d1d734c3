//! Panels of horizontal bars, as SVG. Every bar starts at zero, and its whisker is its spread.

use crate::sample::Estimate;

const COLUMNS: usize = 2;
const MARGIN: f64 = 20.0;
const NOTE_LINE: f64 = 17.0;
const PANEL_WIDTH: f64 = 420.0;
const PANEL_TITLE: f64 = 26.0;
const LABEL_WIDTH: f64 = 160.0;
const LONGEST_BAR: f64 = 195.0;
const ROW: f64 = 21.0;

const STYLE: &str = "text{font:13px system-ui,Helvetica,Arial,sans-serif;fill:#1f2328}\
    .title{font-size:17px;font-weight:600}.note{fill:#59636e}.panel,text.ours{font-weight:600}\
    rect.ours{fill:#0b63ce}rect.peer{fill:#b4bcc6}path{stroke:#1f2328;fill:none}";

pub struct Chart {
    pub file: &'static str,
    pub title: &'static str,
    pub note: String,
    pub panels: Vec<Panel>,
}

pub struct Panel {
    pub title: String,
    pub bars: Vec<Bar>,
    pub format: fn(f64) -> String,
}

pub struct Bar {
    pub label: String,
    pub estimate: Estimate,
    pub ours: bool,
}

impl Chart {
    pub fn svg(&self) -> String {
        let (mut body, mut y) = (text(MARGIN, 30.0, "title", self.title), 50.0);
        for line in self.note.lines() {
            body += &text(MARGIN, y, "note", line);
            y += NOTE_LINE;
        }
        for row in self.panels.chunks(COLUMNS) {
            body.extend(
                row.iter().enumerate().map(|(column, panel)| panel.svg(MARGIN + column as f64 * PANEL_WIDTH, y)),
            );
            y += PANEL_TITLE + ROW * row.iter().map(|panel| panel.bars.len()).max().unwrap_or(0) as f64 + 14.0;
        }
        let width = 2.0 * MARGIN + COLUMNS as f64 * PANEL_WIDTH;
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{y}' viewBox='0 0 {width} {y}' role='img'>\n\
             <title>{}</title>\n<style>{STYLE}</style>\n\
             <rect width='{width}' height='{y}' rx='8' fill='#fff'/>\n{body}</svg>\n",
            self.title
        )
    }
}

impl Panel {
    fn svg(&self, x: f64, y: f64) -> String {
        let reach = |bar: &Bar| bar.estimate.value * (1.0 + bar.estimate.spread);
        let unit = LONGEST_BAR / self.bars.iter().map(reach).fold(1e-9, f64::max);
        let mut bars: Vec<_> = self.bars.iter().collect();
        bars.sort_by(|a, b| a.estimate.value.total_cmp(&b.estimate.value));

        let mut svg = text(x, y + 16.0, "panel", &self.title);
        for (index, bar) in bars.into_iter().enumerate() {
            let class = if bar.ours { "ours" } else { "peer" };
            let (left, top) = (x + LABEL_WIDTH, y + PANEL_TITLE + index as f64 * ROW);
            let (length, end) = (bar.estimate.value * unit, left + reach(bar) * unit);
            svg += &text(x, top + 12.0, class, &bar.label);
            svg +=
                &format!("<rect class='{class}' x='{left}' y='{top}' width='{:.1}' height='15'/>\n", length.max(1.0));
            if length * bar.estimate.spread >= 1.0 {
                svg += &format!("<path d='M{end:.1} {}h-{:.1}'/>\n", top + 7.5, 2.0 * length * bar.estimate.spread);
            }
            svg += &text(end + 6.0, top + 12.0, class, &(self.format)(bar.estimate.value));
        }
        svg
    }
}

fn text(x: f64, y: f64, class: &str, words: &str) -> String {
    format!("<text class='{class}' x='{x:.1}' y='{y}'>{}</text>\n", words.replace('&', "&amp;").replace('<', "&lt;"))
}
