// Draws each tensor as a matrix whose cells are coloured by their worst difference.

#include <algorithm>

#include "cases/text.hpp"
#include "diagnosis/report.hpp"

namespace lastbit::cases {
namespace {

constexpr int kMargin = 20;
constexpr int kMapWidth = 768;
constexpr int kMostMapHeight = 288;
constexpr int kLineHeight = 18;

struct Shade {
  double up_to_ulp;
  const char* colour;
  const char* label;
};
constexpr Shade kShades[] = {{-1, "#f0f0f0", "equal"},
                             {1, "#f6b73c", "up to 1 ULP"},
                             {16, "#e8590c", "up to 16"},
                             {1e30, "#a4161a", "more"},
                             {INFINITY, "#3c096c", "non-finite"}};

const Shade* shade_of(double ulp) {
  return std::find_if(std::begin(kShades), std::end(kShades),
                      [&](const Shade& shade) { return ulp <= shade.up_to_ulp; });
}

std::string markup_safe(const std::string& text) {
  std::string safe;
  for (const char letter : escaped(text)) {
    if (std::string_view("<>&\"'").find(letter) == std::string_view::npos) {
      safe += letter;
    } else {
      safe += concat("&#", int{letter}, ";");
    }
  }
  return safe;
}

class Drawing {
 public:
  Drawing() {
    int x = kMargin;
    for (const Shade& shade : kShades) {
      rectangle(x, y_, 12, 12, shade.colour);
      label(x + 18, y_ + 11, shade.label);
      x += 130;
    }
    y_ += 2 * kLineHeight;
  }

  void line(const std::string& text) {
    label(kMargin, y_ + 12, text);
    y_ += kLineHeight;
  }

  void tensor(const std::string& path, const TensorReport& report) {
    const Comparison& result = report.comparison;
    line(path);
    line(concat(report.name, ": ", result.encoding.name(), " ", result.shape, ", ",
                result.differing, " of ", result.count, " values differ"));
    for (const Cluster& cluster : report.clusters) line("cluster: " + cluster.description);
    const auto split_at = report.axes.begin() + report.map.row_axes;
    line(concat("down (", report.map.height, "): ", join({report.axes.begin(), split_at}),
                "; across (", report.map.width, "): ", join({split_at, report.axes.end()})));
    cells(report.map);
    y_ += kLineHeight;
  }

  std::string svg() const {
    return concat(R"(<svg xmlns="http://www.w3.org/2000/svg" width=")", kMapWidth + 2 * kMargin,
                  R"(" height=")", y_, R"(" font-family="sans-serif" font-size="13" )",
                  R"(shape-rendering="crispEdges"><rect width="100%" height="100%" fill="white"/>)",
                  "\n", body_, "</svg>\n");
  }

 private:
  void cells(const ErrorMap& map) {
    const int height = std::min(kMostMapHeight / map.rows, 24);
    const auto left = [&](int column) { return kMargin + column * kMapWidth / map.columns; };
    rectangle(kMargin, y_, kMapWidth, height * map.rows, kShades[0].colour);
    const double* row = map.worst_ulp.data();
    for (int r = 0; r < map.rows; ++r, row += map.columns, y_ += height) {
      for (int begin = 0, end = 0; begin < map.columns; begin = end) {
        const Shade* const shade = shade_of(row[begin]);
        while (end < map.columns && shade_of(row[end]) == shade) ++end;
        if (shade != kShades)
          rectangle(left(begin), y_, left(end) - left(begin), height, shade->colour);
      }
    }
  }
  void rectangle(int x, int y, int width, int height, const char* colour) {
    body_ += concat("<rect x=\"", x, "\" y=\"", y, "\" width=\"", width, "\" height=\"", height,
                    "\" fill=\"", colour, "\"/>\n");
  }
  void label(int x, int y, const std::string& text) {
    body_ += concat("<text x=\"", x, "\" y=\"", y, "\">", markup_safe(text), "</text>\n");
  }

  std::string body_;
  int y_ = kMargin;
};

}  // namespace

void write_picture(const std::string& path, const std::vector<Report>& reports) {
  Drawing drawing;
  bool drawn = false;
  for (const Report& report : reports) {
    for (const TensorReport& tensor : report.tensors) {
      if (tensor.map.rows == 0) continue;
      drawing.tensor(report.path, tensor);
      drawn = true;
    }
  }
  if (!drawn) drawing.line("No mismatch.");
  write_file(path, drawing.svg());
}

}  // namespace lastbit::cases
