//! Tables, as aligned text and as Markdown.

pub struct Table {
    title: String,
    /// The first is the heading.
    rows: Vec<Vec<String>>,
    /// A sentence under it.
    pub note: Option<String>,
}

impl Table {
    pub fn new(title: impl Into<String>, heading: impl IntoIterator<Item: Into<String>>) -> Self {
        let mut table = Self { title: title.into(), rows: Vec::new(), note: None };
        table.row(heading);
        table
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item: Into<String>>) {
        self.rows.push(cells.into_iter().map(Into::into).collect());
    }

    pub fn text(&self) -> String {
        let width = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let mut text = format!("{}\n", self.title);
        for row in &self.rows {
            let cells = row.iter().enumerate().map(|(column, cell)| format!("  {cell:0$}", width(column)));
            text += cells.collect::<String>().trim_end();
            text.push('\n');
        }
        text.extend(self.note.iter().map(|note| format!("  {note}\n")));
        text
    }

    pub fn markdown(&self) -> String {
        let mut lines: Vec<_> = self.rows.iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
        lines.insert(1, format!("|{}\n", "---|".repeat(self.rows[0].len())));
        lines.extend(self.note.iter().map(|note| format!("\n{note}\n")));
        format!("**{}**\n\n{}", self.title, lines.concat())
    }
}
