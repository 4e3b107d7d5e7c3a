// Fills every struct of prof_common.h with distinct values. The records go to the file named by the
// first argument; what each field was given goes to standard output, a record to a line.
#include <cstdio>
#include <cstring>
#include <type_traits>

#include "prof_common.h"

static FILE *records;
static uint64_t counter = 1;

template <class T> static T fresh() {
    counter += 1;
    return std::is_floating_point<T>::value ? T(counter + 0.25) : T(counter * 0x0102030405060709ULL >> 2);
}

template <class T> static void set(const char *name, T &&value) {
    if (std::is_floating_point<typename std::decay<T>::type>::value) printf(",\"%s\":%f", name, double(value));
    else printf(",\"%s\":%llu", name, (unsigned long long)value);
}

#define NUMBER(member, name) set(name, +(r.member = fresh<typename std::decay<decltype(r.member)>::type>()))
#define FIELD(member) NUMBER(member, #member)
#define ARM(arm, member) NUMBER(args.arm.member, #member)
#define ENUM(member, value, label) (r.member = value, printf(",\"%s\":\"%s\"", #member, label))

// The array is filled to its last byte, with no NUL.
template <class T, size_t N> static void text(const char *name, T (&array)[N]) {
    for (T &letter : array) letter = T('a' + counter++ % 23);
    printf(",\"%s\":\"%.*s\"", name, int(N), (const char *)array);
}
#define TEXT(member) text(#member, r.member)
#define MIXED(member) (r.member.type = MSPROF_MIX_DATA_STRING, text(#member, r.member.data.dataStr))

template <class T, size_t N> static void list(const char *name, T (&array)[N]) {
    printf(",\"%s\":[", name);
    for (size_t n = 0; n < N; n++) printf("%s%llu", n ? "," : "", (unsigned long long)(array[n] = fresh<T>() >> 1));
    printf("]");
}

template <class T, class Fill> static void record(const char *table, Fill fill) {
    T r{};
    printf("{\"table\":\"%s\"", table);
    fill(r);
    printf("}\n");
    fwrite(&r, sizeof r, 1, records);
}

template <class Fill> static void hccl(const char *name, Fill fill) {
    record<MsprofHcclProfData>("hccl", [&](auto &r) {
        strcpy(r.name, name);
        printf(",\"name\":\"%s\"", name);
        FIELD(planeID); FIELD(deviceID); FIELD(streamID); FIELD(ts);
        fill(r);
    });
}

#define COPY(arm) ARM(arm, taskID); ARM(arm, src); ARM(arm, dst); ARM(arm, size); ARM(arm, linkType); \
    ARM(arm, remoteRank); ARM(arm, transportType); ARM(arm, role); ARM(arm, durationEstimated)

int main(int, char **argv) {
    records = fopen(argv[1], "wb");
    record<MsprofAclProfData>("acl_api", [](auto &r) {
        ENUM(apiType, MSPROF_ACL_API_TYPE_RUNTIME, "RUNTIME");
        FIELD(beginTime); FIELD(endTime); FIELD(processId); FIELD(threadId); TEXT(apiName);
    });
    record<MsprofGeProfModelLoadData>("ge_model_load", [](auto &r) {
        FIELD(modelId); MIXED(modelName); FIELD(startTime); FIELD(endTime);
    });
    record<MsprofGeProfFusionData>("ge_fusion", [](auto &r) {
        FIELD(modelId); MIXED(fusionName); FIELD(inputMemSize); FIELD(outputMemSize); FIELD(weightMemSize);
        FIELD(workspaceMemSize); FIELD(totalMemSize); FIELD(fusionOpNum); list("fusionOp", r.fusionOp);
    });
    record<MsprofGeProfInferData>("ge_infer", [](auto &r) {
        FIELD(modelId); NUMBER(modelName.data.hashId, "modelName"); FIELD(requestId); FIELD(threadId);
        FIELD(inputDataStartTime); FIELD(inputDataEndTime); FIELD(inferStartTime); FIELD(inferEndTime);
        FIELD(outputDataStartTime); FIELD(outputDataEndTime);
    });
    record<MsprofGeProfTaskData>("ge_task", [](auto &r) {
        ENUM(taskType, MSPROF_GE_TASK_TYPE_AIV, "AIV"); ENUM(shapeType, MSPROF_GE_SHAPE_TYPE_DYNAMIC, "DYNAMIC");
        MIXED(opName); MIXED(opType); FIELD(curIterNum); FIELD(timeStamp); FIELD(blockDims); FIELD(modelId);
        FIELD(streamId); FIELD(taskId); FIELD(threadId);
    });
    record<MsprofGeProfTensorData>("ge_tensor", [](auto &r) {
        FIELD(modelId); FIELD(curIterNum); FIELD(streamId); FIELD(taskId);
        set("tensorNum", r.tensorNum = MSPROF_GE_TENSOR_DATA_NUM);
        printf(",\"tensorData\":[");
        for (auto &tensor : r.tensorData) {
            tensor.tensorType = MSPROF_GE_TENSOR_TYPE_OUTPUT;
            printf("%s{\"tensor_type\":\"OUTPUT\"", &tensor == r.tensorData ? "" : ",");
            set("format_number", tensor.format = fresh<uint16_t>());
            set("data_type_number", tensor.dataType = fresh<uint16_t>());
            list("shape", tensor.shape);
            printf("}");
        }
        printf("]");
    });
    record<MsprofGeProfStepData>("ge_step", [](auto &r) {
        FIELD(modelId); FIELD(streamId); FIELD(taskId); FIELD(timeStamp); FIELD(curIterNum); FIELD(threadId);
        ENUM(tag, MSPROF_GE_STEP_TAG_END, "END");
    });
    record<MsprofGeProfIdMapData>("ge_id_map", [](auto &r) {
        FIELD(graphId); FIELD(modelId); FIELD(sessionId); FIELD(timeStamp); FIELD(mode);
    });
    record<MsprofGeProfHostSchData>("ge_host_sch", [](auto &r) {
        FIELD(threadId); FIELD(element); FIELD(event); FIELD(startTime); FIELD(endTime);
    });
    record<MsprofRuntimeProfApiData>("runtime_api", [](auto &r) {
        FIELD(threadId); FIELD(entryTime); FIELD(exitTime); FIELD(dataSize); TEXT(apiName); FIELD(retCode);
        FIELD(streamId); set("taskNum", r.taskNum = MSPROF_RUNTIME_TASK_ID_NUM); list("taskId", r.taskId);
        FIELD(memcpyDirection);
    });
    record<MsprofRuntimeProfTrackData>("runtime_track", [](auto &r) {
        FIELD(threadId); FIELD(timeStamp); TEXT(taskType); FIELD(taskId); FIELD(streamId);
    });
    record<MsprofAicpuProfData>("aicpu", [](auto &r) {
        FIELD(streamId); FIELD(taskId); FIELD(runStartTime); FIELD(runStartTick); FIELD(computeStartTime);
        FIELD(memcpyStartTime); FIELD(memcpyEndTime); FIELD(runEndTime); FIELD(runEndTick); FIELD(threadId);
        FIELD(deviceId); FIELD(submitTick); FIELD(scheduleTick); FIELD(tickBeforeRun); FIELD(tickAfterRun);
        FIELD(kernelType); FIELD(dispatchTime); FIELD(totalTime); FIELD(fftsThreadId); FIELD(version);
    });
    record<MsprofDpProfData>("dp", [](auto &r) {
        FIELD(timeStamp); TEXT(action); TEXT(source); FIELD(index); FIELD(size);
    });
    record<MsprofStampInfo>("msproftx", [](auto &r) {
        r.magicNumber = MSPROF_DATA_HEAD_MAGIC_NUM;
        r.dataTag = MSPROF_MSPROFTX_DATA_TAG;
        FIELD(processId); FIELD(threadId); FIELD(category); FIELD(eventType);
        set("payloadType", r.payloadType = fresh<uint16_t>()); NUMBER(payload.ullValue, "payload");
        FIELD(startTime); FIELD(endTime); set("messageType", r.messageType = fresh<uint16_t>()); TEXT(message);
    });
    hccl("Flag", [](auto &r) {
        ARM(flag, cclTag); ARM(flag, groupName); ARM(flag, localRank); ARM(flag, workFlowMode);
    });
    hccl("stage1-step2", [](auto &r) { ARM(stageStep, rank); ARM(stageStep, rankSize); });
    hccl("Notify Wait", [](auto &r) {
        ARM(notify, taskID); ARM(notify, notifyID); ARM(notify, stage); ARM(notify, remoteRank);
        ARM(notify, transportType); ARM(notify, role); ARM(notify, durationEstimated);
    });
    hccl("Reduce_Inline", [](auto &r) { COPY(reduce); ARM(reduce, op); ARM(reduce, dataType); });
    hccl("memcpy", [](auto &r) { COPY(forMemcpy); ARM(forMemcpy, notifyID); });
    hccl("'RDMASend'", [](auto &r) { COPY(RDMA); ARM(RDMA, notifyID); ARM(RDMA, type); });
    hccl("end", [](auto &) {});
    return fclose(records);
}
