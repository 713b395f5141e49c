#include "translate.hpp"

#include "nodes/nodes.hpp"

namespace lastbit::ggml {
namespace {

Translation* translation_of(const ggml_tensor& node) {
  switch (node.op) {
    case GGML_OP_ADD:
    case GGML_OP_SUB:
    case GGML_OP_MUL:
    case GGML_OP_DIV:
      return nodes::arithmetic;
    case GGML_OP_ADD_ID:
      return nodes::add_id;
    case GGML_OP_SCALE:
      return nodes::scale;
    case GGML_OP_CLAMP:
      return nodes::clamp;
    case GGML_OP_SQR:
      return nodes::square;
    case GGML_OP_ARANGE:
      return nodes::arange;
    case GGML_OP_SQRT:
    case GGML_OP_LOG:
    case GGML_OP_SIN:
    case GGML_OP_COS:
      return nodes::math_function;
    case GGML_OP_UNARY:
      return nodes::unary;
    case GGML_OP_LEAKY_RELU:
      return nodes::leaky_relu;
    case GGML_OP_GLU:
      return nodes::glu;
    case GGML_OP_CPY:
    case GGML_OP_CONT:
    case GGML_OP_DUP:
      return nodes::duplicate;
    case GGML_OP_CONCAT:
      return nodes::concat;
    case GGML_OP_REPEAT:
      return nodes::repeat;
    case GGML_OP_FILL:
      return nodes::fill;
    case GGML_OP_PAD:
      return nodes::pad;
    case GGML_OP_GET_ROWS:
      return nodes::get_rows;
    case GGML_OP_SET_ROWS:
      return nodes::set_rows;
    case GGML_OP_ARGSORT:
      return nodes::argsort;
    case GGML_OP_TOP_K:
      return nodes::top_k;
    case GGML_OP_ARGMAX:
      return nodes::argmax;
    case GGML_OP_RMS_NORM:
      return nodes::rms_norm;
    case GGML_OP_NORM:
      return nodes::layer_norm;
    case GGML_OP_L2_NORM:
      return nodes::l2_norm;
    case GGML_OP_SOFT_MAX:
      return nodes::softmax;
    case GGML_OP_SUM_ROWS:
    case GGML_OP_MEAN:
      return nodes::sum_rows;
    case GGML_OP_CUMSUM:
      return nodes::cumsum;
    case GGML_OP_POOL_1D:
    case GGML_OP_POOL_2D:
      return nodes::max_pool;
    case GGML_OP_ROPE:
    case GGML_OP_ROPE_BACK:
      return nodes::rope;
    case GGML_OP_SSM_CONV:
      return nodes::convolution;
    case GGML_OP_SSM_SCAN:
    case GGML_OP_GATED_DELTA_NET:
      return nodes::scan;
    case GGML_OP_DSV4_HC_COMB:
      return nodes::mix_streams;
    case GGML_OP_DSV4_HC_PRE:
      return nodes::merge_streams;
    case GGML_OP_DSV4_HC_POST:
      return nodes::spread_streams;
    case GGML_OP_LIGHTNING_INDEXER:
      return nodes::indexer_scores;
    case GGML_OP_TOP_K_MASK:
      return nodes::top_k_mask;
    default:
      return nullptr;
  }
}

}  // namespace

void translate(const ggml_tensor& node, Plan& plan) {
  Translation* const translation = translation_of(node);
  if (translation == nullptr) refuse("lastbit lacks this operation");
  translation(node, plan);
}

}  // namespace lastbit::ggml
