"""Names of the numbers that records carry. A number with no name here is shown as a number."""

from msprof_agent.records.layout import Names


def _names(words: str, first: int = 0) -> dict[int, str]:
    """Number the words in turn. A dash leaves a number out."""
    return {number: word for number, word in enumerate(words.split(), first) if word != "-"}


def number_of(names: Names, name: str) -> int:
    return next(number for number, known in names.items() if known == name)


RUNTIME_LEVEL = 5000
HCCL_LEVEL = 5500
AICPU_LEVEL = 6000
NODE_LEVEL = 10000
LEVEL = {
    30000: "pytorch",
    25000: "pta",
    20500: "tx",
    20000: "acl",
    15000: "model",
    NODE_LEVEL: "node",
    AICPU_LEVEL: "aicpu",
    HCCL_LEVEL: "hccl",
    RUNTIME_LEVEL: "runtime",
    4500: "prof",
    4000: "dpu",
    3000: "aic",
}

ACL_API_TYPE = _names("OP MODEL RUNTIME OTHERS", first=1)
TASK_TYPE = _names("AI_CORE AI_CPU AIV WRITE_BACK MIX_AIC MIX_AIV FFTS_PLUS DSA_SQE DVPP HCCL FUSION")
CORE = TASK_TYPE | {2: "AI_VECTOR_CORE"}
"""Where a kernel runs, as Huawei's summaries name the same numbers."""
SHAPE_TYPE = _names("STATIC DYNAMIC")
STEP_TAG = _names("BEGIN END")
TENSOR_TYPE = _names("INPUT OUTPUT")
MEMCPY_DIRECTION = _names("H2H H2D D2H D2D")
MARK_EVENT = _names("MARK PUSH_POP START_STOP")

DATA_TYPE = _names(
    """FLOAT FLOAT16 INT8 INT32 UINT8 - INT16 UINT16 UINT32 INT64 UINT64 DOUBLE BOOL STRING DUAL_SUB_INT8
    DUAL_SUB_UINT8 COMPLEX64 COMPLEX128 QINT8 QINT16 QINT32 QUINT8 QUINT16 RESOURCE STRING_REF DUAL VARIANT
    BF16 UNDEFINED INT4 UINT1 INT2 UINT2 COMPLEX32 HIFLOAT8 FLOAT8_E5M2 FLOAT8_E4M3FN FLOAT8_E8M0"""
)
DATA_TYPE_2021 = {number: name for number, name in DATA_TYPE.items() if number <= 28}
"""GE's later types did not exist yet, and MindSpore used those numbers for its own."""
PRIMARY_FORMAT_BITS = 0xFF
"""The higher bits of a format give variants of it."""
FORMAT = _names(
    """NCHW NHWC ND NC1HWC0 FRACTAL_Z NC1C0HWPAD NHWC1C0 FSR_NCHW FRACTAL_DECONV C1HWNC0 - - NC1HWC0_C04
    FRACTAL_Z_C04 CHWN - HWCN NC1KHKWHWC0 BN_WEIGHT FILTER_HWCK - - - - - C1HWNCoC0 MD NDHWC FRACTAL_ZZ
    FRACTAL_NZ NCDHW DHWCN NDC1HWC0 FRACTAL_Z_3D CN NC DHWNC - FRACTAL_ZN_LSTM FRACTAL_Z_G - - - ND_RNN_BIAS
    FRACTAL_ZN_RNN - - NCL"""
)

LINK = _names("ON_CHIP HCCS PCIE ROCE SIO HCCS_SW STANDARD_ROCE UB UBOE")
TRANSPORT = _names("SDMA RDMA LOCAL UB ROCE")
RDMA_TYPE = _names("NOTIFY PAYLOAD")
ROLE = _names("DST SRC")
REDUCE_OP = _names("SUM MUL MAX MIN")
HCCL_DATA_TYPE = _names("INT8 INT16 INT32 FP16 FP32 INT64 UINT64 UINT8 UINT16 UINT32 FP64 BF16")

GRAPH_STATUS = _names("CAPTURED DESTROYED")
MARKER = _names("HEAD TAIL")

DEVICE_EVENT = _names("START END") | _names("SUBTASK_START SUBTASK_END", first=34)

TRACE_ID = (
    _names("KFC_CLIENT_POST_MSG KFC_CLIENT_REV_MSG_GM KFC_CLIENT_REV_MSG_UB", first=0x7001)
    | _names("KFC_SERVER_RUN KFC_SERVER_REV_MSG KFC_SERVER_PROCESS_MSG", first=0x7101)
    | _names("MatMul_PROCESS_MSG MatMul_CALC", first=0x8001)
    | _names("Conv", first=0x8101)
    | _names("DropOut", first=0x8201)
    | _names("SoftMax SoftmaxGrad SoftmaxFlash SoftmaxFlashV2 LogSoftMax SoftmaxFlashV3", first=0x8301)
    | _names("LayerNorm LayerNormGrad LayerNormGradBeta", first=0x8401)
    | _names("Pad UnPad", first=0x8501)
    | _names("BroadCast", first=0x8601)
)
